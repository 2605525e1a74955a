// The front: parses the command line, has a worker do the job, and prints the report. It does not link libtorch.

#include <spdlog/sinks/stdout_sinks.h>
#include <spdlog/spdlog.h>
#include <unistd.h>

#include <CLI/CLI.hpp>
#include <csignal>
#include <cstring>
#include <iostream>

#include "base/escaping.h"
#include "base/text.h"
#include "commands.h"
#include "flags.h"
#include "printing.h"
#include "protocol/codec.h"
#include "report/terminal.h"

namespace mpsrun {
namespace {

bool is_command(const CLI::App& app, const std::string& word) {
  return !app.get_subcommands([&](const CLI::App* command) { return command->check_name(word); }).empty();
}

bool takes_next_word(const CLI::App& app, const std::string& flag) {
  return std::ranges::any_of(app.get_subcommands({}), [&](const CLI::App* command) {
    const CLI::Option* option = command->get_option_no_throw(flag);
    return option != nullptr && option->get_expected_max() > 0;
  });
}

// `mpsrun -d cpu bench model.pt` means `mpsrun bench -d cpu model.pt`.
void move_command_to_front(const CLI::App& app, std::vector<std::string>& arguments) {
  size_t word = 0;
  while (word < arguments.size() && arguments[word].starts_with('-') && arguments[word] != "--") {
    if (arguments[word] == "--version") return;
    word += takes_next_word(app, arguments[word]) ? 2 : 1;
  }
  if (word >= arguments.size() || !is_command(app, arguments[word])) return;
  const auto command = arguments.begin() + static_cast<std::ptrdiff_t>(word);
  std::rotate(arguments.begin(), command, command + 1);
}

// `mpsrun model.pt` is short for `mpsrun run model.pt`, wherever the flags stand.
void imply_run(const CLI::App& app, std::vector<std::string>& arguments) {
  const std::string& first = arguments.front();
  if (is_command(app, first)) return;
  const auto is_path = [](const std::string& word) { return word.find_first_of("./") != std::string::npos; };
  if (is_path(first) || (first.starts_with('-') && std::ranges::any_of(arguments, is_path))) {
    arguments.insert(arguments.begin(), "run");
  } else if (!first.starts_with('-')) {
    throw Error(ExitCode::BadInput, concat('\'', first, "' is not a command"),
                concat("To run a model of that name: mpsrun run ", shell_quote(first), "\nSee mpsrun --help."));
  }
}

// Returns false if there is nothing to run, as after --help.
bool parse(CLI::App& app, std::vector<std::string> arguments, Request& request) {
  app.set_version_flag("--version", "mpsrun " MPSRUN_VERSION " (built for libtorch " MPSRUN_LIBTORCH_VERSION ")");
  app.require_subcommand(1);
  for (const auto add : {add_run_command, add_chat_command, add_inspect_command, add_check_command, add_diff_command,
                         add_fix_command, add_bench_command, add_batch_command, add_compare_command, add_export_command,
                         add_test_command, add_doctor_command, add_print_command})
    add(app, request);
  app.footer(
      "A model file is a program. Run only those that you trust.\n\nExamples:\n  mpsrun model.pt2\n  mpsrun check "
      "models/*.pt\n  mpsrun run --help");

  if (arguments.empty())
    throw Error(ExitCode::BadInput, "no model was given", "Try mpsrun model.pt2, or mpsrun --help.");
  move_command_to_front(app, arguments);
  imply_run(app, arguments);
  const std::string command = arguments.front().starts_with('-') ? "" : arguments.front() + ' ';
  try {
    parse_words(app, arguments);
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
  return [logger](const std::string& line) { logger->debug("{}", without_ci_commands(printable(line))); };
}

ExitCode run_command_line(const std::vector<std::string>& arguments) {
  CLI::App app(
      "Runs PyTorch models, as .pt2 or TorchScript, on Apple GPUs, checks them against the CPU and times both.",
      "mpsrun");
  Request request;
  Report report;
  try {
    if (!parse(app, arguments, request)) return ExitCode::Success;
    set_limits(request.job.limits);
    report = request.perform(make_log(request.presentation));
  } catch (const Error& error) {
    report.fail(error);
  } catch (const std::exception& error) {
    report.fail(Error(ExitCode::InternalFault, error.what()));
  }
  // Parsing may have failed before it reached the flag.
  request.presentation.json = request.presentation.json || std::ranges::count(arguments, "--json") > 0;
  if (request.presentation.json) print(to_json_text(report));
  // The one model of a `check` has had its say.
  if (request.job.command != Command::Check || !report.items || report.items->size() > 1)
    print_text(report, request.presentation);

  if (print_failure() == 0) return report.exit_code;
  std::cerr << "error: cannot write the report: " << std::strerror(print_failure()) << '\n';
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
