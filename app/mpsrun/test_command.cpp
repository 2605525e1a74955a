#include <fnmatch.h>

#include <CLI/CLI.hpp>
#include <iostream>

#include "base/escaping.h"
#include "base/text.h"
#include "base/whole_file.h"
#include "commands.h"
#include "printing.h"
#include "process/file_guard.h"
#include "process/stop_signals.h"
#include "report/cases.h"
#include "report/summary.h"
#include "suite/case_runner.h"

namespace mpsrun {
namespace {

// Without one, a case that hangs would hold up all the others.
constexpr double default_timeout_seconds = 600;

struct TestOptions {
  std::string suite;
  std::vector<std::string> filters;
  bool update = false;
  bool allow_emulator = false;
  bool device_is_given = false;
  bool engine_is_given = false;
  std::string junit;
  std::string markdown;
};

// As `mpsrun run` would read the case's flags. Those of the command line go before them.
Job job_of(const Case& subject, const Suite& suite, const Job& shared, const TestOptions& options) {
  Job job = about("case " + subject.name, [&] { return parse_run_flags(subject.model, subject.flags); });
  job.directory = suite.directory.string();
  if (options.device_is_given) job.device = shared.device;
  if (options.engine_is_given) job.engine = shared.engine;
  if (shared.threads) job.threads = shared.threads;
  if (shared.timeout_seconds || !job.timeout_seconds)
    job.timeout_seconds = shared.timeout_seconds.value_or(default_timeout_seconds);
  for (const std::string& library : shared.libraries)
    job.libraries.push_back(std::filesystem::absolute(library).string());
  for (const auto& [name, value] : shared.limits) job.limits[name] = value;
  job.allow_file_access = job.allow_file_access || shared.allow_file_access;
  job.untimed = !job.assertions.most_ms && !job.assertions.least_speedup && !job.timing.iterations &&
                job.optimize != Optimization::Tune;
  job.in_suite = true;
  job.update = options.update && subject.expected_exit == ExitCode::Success;
  return job;
}

bool is_chosen(const Case& subject, const std::vector<std::string>& filters) {
  const auto matches = [&](const std::string& filter) {
    return contains(subject.name, filter) || fnmatch(filter.c_str(), subject.name.c_str(), 0) == 0;
  };
  return filters.empty() || std::ranges::any_of(filters, matches);
}

std::string expected_by(const Job& job) {
  return job.expect.empty() ? "" : (std::filesystem::path(job.directory) / job.expect).string();
}

// Of the cases that share a file of expected outputs, the suite's first records it, whichever are chosen, and the
// others are compared with that. Nothing is recorded unchecked.
void decide_on_recording(Job& job, FileGuard& claimed) {
  job.update = job.update && !claimed.is_written(expected_by(job));
  if (!job.update || job.expect.empty()) return;
  claimed.writes(expected_by(job), "--update");
  job.once = false;
}

// The files of cases that are filtered out are protected too.
void guard_files_of_suite(const std::vector<std::pair<Case, Job>>& chosen, std::vector<Job> others,
                          const TestOptions& options) {
  FileGuard guard;
  FileGuard recorded;
  guard.reads(options.suite);
  guard.writes(options.junit, "--junit");
  guard.writes(options.markdown, "--markdown");
  for (const auto& [subject, job] : chosen) {
    if (job.update) recorded.writes(expected_by(job), "--update");
    guard.add_writes(job, concat("case ", subject.name, "'s "));
    others.push_back(job);
  }
  for (const Job& job : others) {
    for (const std::string& path : files_read_by(job)) guard.reads(path);
    if (!recorded.is_written(expected_by(job))) guard.reads(expected_by(job));
  }
}

void publish(Report& report, const TestOptions& options, const Presentation& presentation) {
  const std::vector<Report> items = report.items.value_or(std::vector<Report>());
  if (presentation.shows_text()) {
    for (const std::string& line : caveats(items)) print(concat("warning: ", printable(line), '\n'));
    print(printable(tally(items)) + '\n');
  }
  if (const char* actions = std::getenv("GITHUB_ACTIONS"); actions != nullptr && lowercase(actions) == "true") {
    const std::string annotations = github_annotations(items, options.suite);
    if (presentation.json) {
      std::cerr << annotations;
    } else {
      print(annotations);
    }
  }
  save_renderings(report, {{options.junit, cases_junit(items, options.suite)},
                           {options.markdown, cases_markdown(items, options.suite)}});
}

Report perform_test(const Request& request, const TestOptions& options, const LogSink& log) {
  for (const std::string& path : {options.junit, options.markdown}) {
    if (!path.empty()) require_writable(path);
  }
  const Suite suite = read_suite(options.suite, run_flag_keys(), options.update);
  // All of the suite is checked before any of it runs.
  std::vector<std::pair<Case, Job>> chosen;
  std::vector<Job> others;
  FileGuard claimed;
  for (Case subject : suite.cases) {
    Job job = about(options.suite, [&] { return job_of(subject, suite, request.job, options); });
    decide_on_recording(job, claimed);
    subject.allow_emulator = subject.allow_emulator || options.allow_emulator;
    if (is_chosen(subject, options.filters)) {
      chosen.emplace_back(subject, job);
    } else {
      others.push_back(job);
    }
  }
  if (chosen.empty()) throw Error(ExitCode::BadInput, "no case's name matches " + join(options.filters, " or "));
  guard_files_of_suite(chosen, others, options);

  const Presentation& presentation = request.presentation;
  CaseRunner runner(log);
  std::vector<Report> items;
  for (const auto& [subject, job] : chosen) {
    const Report& item = items.emplace_back(runner.run(subject, job));
    if (presentation.shows_text()) {
      print(case_text(item, has_colour(STDOUT_FILENO)));
      if (presentation.verbose) print(render_summary(item, {has_colour(STDOUT_FILENO), true}));
    } else if (item.status == CaseStatus::Failed) {
      std::cerr << case_text(item, false);
    }
    if (received_stop_signal() != 0) break;
  }
  Report report = report_of_many(items, [](const Report& item) { return item.status == CaseStatus::Failed; }, "case");
  publish(report, options, presentation);
  return report;
}

}  // namespace

void add_test_command(CLI::App& app, Request& request) {
  const auto options = std::make_shared<TestOptions>();
  CLI::App& test =
      add_command(app, "test", "Check that all of a suite's models still work, and are still fast", Command::Run,
                  request, [&request, options](const LogSink& log) { return perform_test(request, *options, log); });
  test.add_option("SUITE", options->suite, "A suite file, or a folder of models")->type_name("")->required();
  add_repeated(test, "-k,--filter", options->filters, "Runs the cases whose names hold this, or match it as a glob")
      ->type_name("TEXT")
      ->group("Cases");
  test.add_flag("--update", options->update, "Records the expected outputs, where they match the CPU's")
      ->group("Cases");
  add_device_option(test, request.job, "For all cases: auto (default, a GPU), mps, cuda[:N], cpu or mps-emulated");
  test.get_option("--device")->each([options](const std::string& /*name*/) { options->device_is_given = true; });
  add_engine_option(test, request.job);
  test.get_option("--engine")->each([options](const std::string& /*name*/) { options->engine_is_given = true; });
  test.add_flag("--allow-emulator", options->allow_emulator, "Uses the emulator where no GPU is usable")
      ->group("Device");
  test.add_option("--junit", options->junit, "Writes JUnit XML")->type_name("FILE")->group("Outputs");
  test.add_option("--markdown", options->markdown, "Writes a table for a job summary")
      ->type_name("FILE")
      ->group("Outputs");
  add_general_options(test, request.job, request.presentation);
  test.get_option("--timeout")->description("Fails a case after this long (default: 600)");
  test.footer(
      "Examples:\n"
      "  mpsrun test models/suite.json --allow-emulator --junit results.xml\n"
      "  mpsrun test models --device cpu --update\n"
      "  mpsrun test models/suite.json --filter 'bert*'");
}

}  // namespace mpsrun
