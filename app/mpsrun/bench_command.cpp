#include <CLI/CLI.hpp>

#include "base/text.h"
#include "base/whole_file.h"
#include "commands.h"
#include "printing.h"
#include "process/file_guard.h"
#include "process/supervise.h"
#include "report/baseline.h"
#include "report/bench_html.h"
#include "report/bench_tables.h"

namespace mpsrun {
namespace {

struct BenchFiles {
  std::string baseline;
  double most_slowdown = 10;
  std::string html;
  std::string markdown;
  std::string csv;
};

Report perform_bench(Job job, const BenchFiles& files, const LogSink& log) {
  if (std::erase(job.bench.engines, "auto") > 0 && !job.bench.engines.empty())
    throw Error(ExitCode::BadInput, "--engine takes auto, or a list of engines");
  FileGuard guard = guard_files_of(job);
  guard.reads(files.baseline);
  guard.writes(files.html, "--html");
  guard.writes(files.markdown, "--markdown");
  guard.writes(files.csv, "--csv");
  for (const std::string& path : {files.html, files.markdown, files.csv, job.bench.trace}) {
    if (!path.empty()) require_writable(path);
  }
  const auto baseline = files.baseline.empty() ? std::nullopt : std::optional(read_baseline(files.baseline));
  job.bench.profile = job.bench.profile || !files.html.empty();
  Report report = supervise(job, log);
  if (baseline) compare_with_baseline(report, *baseline, files.most_slowdown);
  if (report.bench)
    save_renderings(report, {{files.html, bench_html(report)},
                             {files.markdown, bench_markdown(report)},
                             {files.csv, bench_csv(*report.bench)}});
  return report;
}

}  // namespace

void add_bench_command(CLI::App& app, Request& request) {
  Job& job = request.job;
  const auto files = std::make_shared<BenchFiles>();
  CLI::App& bench = add_command(app, "bench", "Measure devices, dtypes and batch sizes side by side", Command::Bench,
                                request, [&job, files](const LogSink& log) { return perform_bench(job, *files, log); });
  bench.add_option("MODEL", job.model, "A .pt2 or TorchScript file")->type_name("")->required();
  add_input_options(bench, job);
  add_generation_options(bench, job);
  add_list(bench, "-d,--device", job.bench.devices, "Devices to set beside the CPU (default: auto)")
      ->type_name("DEVICE,...")
      ->transform(device_name())
      ->group("Device");
  add_list(bench, "--engine", job.bench.engines, "What computes on those devices (default: auto)")
      ->transform(CLI::IsMember({"auto", "libtorch", "mlx"}, CLI::ignore_case))
      ->type_name("")
      ->group("Device");
  add_adaptation_options(bench, job);
  bench.remove_option(bench.get_option("--dtype"));
  add_list(bench, "--dtype", job.bench.dtypes, "Dtypes to run on those devices (default: the file's)")
      ->transform(CLI::IsMember({"float32", "float16", "bfloat16"}, CLI::ignore_case))
      ->type_name("")
      ->group("Device");

  const std::string timing = "Timing";
  bench.add_option("--batch-sizes", job.bench.batch_sizes, "Repeats the inputs' rows to each of these sizes")
      ->delimiter(',')
      ->allow_extra_args(false)
      ->check(at_least(1))
      ->type_name("N,...")
      ->group(timing);
  bench.add_option("--prompt-lengths", job.bench.prompt_lengths, "Repeats a prompt to each of these numbers of tokens")
      ->delimiter(',')
      ->allow_extra_args(false)
      ->check(at_least(1))
      ->type_name("N,...")
      ->group(timing);
  add_timing_options(bench, job);
  bench.add_option("--rounds", job.bench.rounds, "Interleaved rounds (default: 10)")
      ->type_name("N")
      ->check(at_least(2))
      ->group(timing);
  auto* baseline = bench.add_option("--baseline", files->baseline, "Exits 8 if it is slower than in this report")
                       ->type_name("REPORT.json")
                       ->group(timing);
  add_amount(
      bench, "--max-slowdown", [files](double percent) { files->most_slowdown = percent; },
      "What --baseline allows (default: 10)")
      ->type_name("PERCENT")
      ->needs(baseline)
      ->group(timing);

  const std::string outputs = "Outputs";
  bench.add_flag("--profile", job.bench.profile, "Shows the time by operator and by module")->group(outputs);
  bench.add_option("--trace", job.bench.trace, "Writes each operator's time, for Perfetto")
      ->type_name("FILE")
      ->group(outputs);
  bench.add_option("--html", files->html, "Writes one page with the sweep, the distributions and the profile")
      ->type_name("FILE")
      ->group(outputs);
  bench.add_option("--markdown", files->markdown, "Writes the tables as Markdown")->type_name("FILE")->group(outputs);
  bench.add_option("--csv", files->csv, "Writes one row for each case")->type_name("FILE")->group(outputs);
  add_comparison_options(bench, job);
  add_general_options(bench, job, request.presentation);
  bench.footer(
      "Examples:\n"
      "  mpsrun bench model.pt2 --batch-sizes 1,8,64 --dtype float32,float16 --html bench.html\n"
      "  mpsrun bench model.pt2 --optimize tune --profile\n"
      "  mpsrun bench model.pt2 --json > before.json; mpsrun bench model.pt2 --baseline before.json");
}

}  // namespace mpsrun
