// The front: parses the command line, has a worker do the job, and prints the report. It does not link libtorch.

#include <spdlog/sinks/stdout_sinks.h>
#include <spdlog/spdlog.h>
#include <unistd.h>

#include <CLI/CLI.hpp>
#include <csignal>
#include <cstring>
#include <iostream>

#include "batch/dispatch.h"
#include "commands.h"
#include "protocol/codec.h"
#include "protocol/text.h"
#include "report/summary.h"
#include "report/terminal.h"
#include "supervise/supervise.h"

namespace mpsrun {
namespace {

// `mpsrun model.pt` is short for `mpsrun run model.pt`, wherever the flags stand.
void imply_run(const CLI::App& app, std::vector<std::string>& arguments) {
  const std::string& first = arguments.front();
  if (!app.get_subcommands([&](const CLI::App* command) { return command->check_name(first); }).empty()) return;
  const auto is_path = [](const std::string& word) { return word.find_first_of("./") != std::string::npos; };
  if (is_path(first) || (first.starts_with('-') && std::ranges::any_of(arguments, is_path))) {
    arguments.insert(arguments.begin(), "run");
  } else if (!first.starts_with('-')) {
    throw Error(ExitCode::BadInput, concat('\'', first, "' is not a command"),
                concat("To run a model of that name: mpsrun run ", shell_quote(first), "\nSee mpsrun --help."));
  }
}

// Returns false if there is nothing to run, as after --help.
bool parse(std::vector<std::string> arguments, Request& request) {
  CLI::App app("Runs TorchScript models on Apple GPUs, checks them against the CPU and times both.", "mpsrun");
  app.set_version_flag("--version", "mpsrun " MPSRUN_VERSION " (built for libtorch " MPSRUN_LIBTORCH_VERSION ")");
  app.require_subcommand(1);
  for (const auto add :
       {add_run_command, add_inspect_command, add_check_command, add_diff_command, add_fix_command, add_batch_command})
    add(app, request);
  app.footer("Examples:\n  mpsrun model.pt\n  mpsrun check models/*.pt\n  mpsrun run --help");

  if (arguments.empty())
    throw Error(ExitCode::BadInput, "no model was given", "Try mpsrun model.pt, or mpsrun --help.");
  imply_run(app, arguments);
  const std::string command = arguments.front().starts_with('-') ? "" : arguments.front() + ' ';
  try {
    app.parse(std::vector<std::string>(arguments.rbegin(), arguments.rend()));
  } catch (const CLI::Success& help) {
    app.exit(help);
    return false;
  } catch (const CLI::ParseError& error) {
    throw Error(ExitCode::BadInput, error.what(), concat("See mpsrun ", command, "--help."));
  }
  return true;
}

LogSink make_log(const Presentation& presentation) {
  const auto logger = spdlog::stderr_logger_st("mpsrun");
  logger->set_pattern("[%T.%e] %v");
  logger->set_level(presentation.verbose ? spdlog::level::debug : spdlog::level::off);
  return [logger](const std::string& line) { logger->debug("{}", printable(line)); };
}

void print_text(const Report& report, const Presentation& presentation) {
  // A batch without --results has standard output for its lines.
  const bool aside = report.batch && report.batch->results.empty();
  const auto options_for = [&](int descriptor) {
    return SummaryOptions{isatty(descriptor) != 0 && std::getenv("NO_COLOR") == nullptr, presentation.verbose};
  };
  if (!presentation.json && !presentation.quiet)
    (aside ? std::cerr : std::cout) << render_summary(report, options_for(aside ? STDERR_FILENO : STDOUT_FILENO))
                                    << std::flush;
  std::cerr << render_error(report, options_for(STDERR_FILENO));
}

Report perform_batch(const Request& request, const LogSink& log) {
  const Presentation& presentation = request.presentation;
  BatchRequest batch = request.batch;
  batch.lines_in_report = presentation.json;
  const bool lines_on_terminal = batch.results.empty() && isatty(STDOUT_FILENO) != 0;
  batch.shows_progress =
      isatty(STDERR_FILENO) != 0 && !lines_on_terminal && !presentation.quiet && !presentation.verbose;
  return supervise_batch(request.job, batch, log);
}

Report perform(const Request& request) {
  const LogSink log = make_log(request.presentation);
  if (request.job.command == Command::Batch) return perform_batch(request, log);
  if (request.models.empty()) return supervise(request.job, log);
  const bool spaced = request.models.size() > 1 && !request.presentation.json && !request.presentation.quiet;
  return supervise_each(request.job, request.models, log, [&](const Report& item) {
    print_text(item, request.presentation);
    if (spaced) std::cout << '\n';
  });
}

ExitCode run_command_line(const std::vector<std::string>& arguments) {
  Request request;
  Report report;
  try {
    if (!parse(arguments, request)) return ExitCode::Success;
    report = perform(request);
  } catch (const Error& error) {
    report.fail(error);
  } catch (const std::exception& error) {
    report.fail(Error(ExitCode::InternalFault, error.what()));
  }
  // Parsing may have failed before it reached the flag.
  request.presentation.json = request.presentation.json || std::ranges::count(arguments, "--json") > 0;
  if (request.presentation.json) std::cout << to_json_text(report);
  std::cout.flush();
  if (!report.items || report.items->size() > 1) print_text(report, request.presentation);

  // A reader that left early, as `head` does, is no failure.
  if (std::cout || errno == EPIPE) return report.exit_code;
  std::cerr << "error: cannot write the report: " << std::strerror(errno) << '\n';
  return report.exit_code == ExitCode::Success ? ExitCode::CannotWrite : report.exit_code;
}

}  // namespace
}  // namespace mpsrun

int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape): only if memory runs out while printing.
  // The worker inherits these, so that both see a failed write as an error and not as a signal.
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  return static_cast<int>(mpsrun::run_command_line({argv + 1, argv + argc}));
}
