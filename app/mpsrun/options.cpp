#include "options.h"

#include <CLI/CLI.hpp>
#include <regex>

#include "base/text.h"
#include "process/file_guard.h"
#include "process/python_export.h"
#include "process/supervise.h"

namespace mpsrun {
namespace {

CLI::Option* add_tolerance(CLI::App& command, const std::string& flag, std::vector<ToleranceOverride>& overrides,
                           const std::string& help) {
  return command.add_option(flag)
      ->description(help)
      ->type_name("[NAME=]X")
      ->multi_option_policy(CLI::MultiOptionPolicy::TakeAll)
      ->each([&overrides, flag](const std::string& text) {
        const size_t equals = text.rfind('=');
        const bool named = equals != std::string::npos;
        overrides.push_back({named ? text.substr(0, equals) : "",
                             parse_non_negative("the tolerance", named ? text.substr(equals + 1) : text)});
      });
}

std::string check_macos(const std::string& version) {
  if (!std::regex_match(version, std::regex(R"([0-9]{1,3}(\.[0-9]{1,3}){0,2})")))
    return concat('\'', version, "' is not a version such as 14.5");
  return std::stoi(version) < 14 ? "MPS needs macOS 14 or later" : "";
}

}  // namespace

CLI::App& add_command(CLI::App& app, const std::string& name, const std::string& description, Command command,
                      Request& request, Perform perform) {
  if (!perform) perform = [&request](const LogSink& log) { return supervise(request.job, log); };
  return *app.add_subcommand(name, description)->callback([&request, command, perform] {
    request.job.command = command;
    request.job.rewriter = rewriter_command(MPSRUN_PYTHON);
    request.perform = [&request, perform](const LogSink& log) {
      guard_files_of(request.job);
      return perform(log);
    };
  });
}

void add_timing_options(CLI::App& command, Job& job) {
  command.add_option("--warmup", job.timing.warmup, "Calls before timing starts")
      ->type_name("N")
      ->check(at_least(0))
      ->group("Timing");
  command.add_option("--iterations", job.timing.iterations, "Timed calls")
      ->type_name("N")
      ->check(at_least(1))
      ->group("Timing");
}

void add_task_option(CLI::App& command, Job& job, const std::string& group) {
  std::vector<std::pair<std::string, std::optional<Task>>> tasks;
  tasks.reserve(task_names.size());
  for (size_t i = 0; i < task_names.size(); ++i) tasks.emplace_back(task_names.at(i), static_cast<Task>(i));
  add_choice(command, "--task", job.answer.task, tasks, "How outputs become an answer (default: the model's own)")
      ->group(group);
}

void add_presentation_options(CLI::App& command, Job& job) {
  const std::string group = "Outputs";
  command.add_option("--labels", job.labels, "The names of the classes, one a line or as JSON")
      ->type_name("FILE")
      ->group(group);
  command.add_option("--top", job.top, "Shows the K likeliest classes (default: 5, given labels)")
      ->type_name("K")
      ->check(at_least(1))
      ->group(group);
  add_task_option(command, job, group);
  add_fraction(command, "--threshold", job.answer.threshold, "The least score of a detection (default: 0.5)")
      ->group(group);
  command.add_option("--output-rate", job.output_rate, "The sample rate of a WAV output (default: the input's)")
      ->type_name("HZ")
      ->check(at_least(1))
      ->group(group);
}

CLI::Option* add_seed_option(CLI::App& command, Job& job) {
  return command.add_option("--seed", job.seed, "Seeds generated inputs, random models and sampling (default: 0)")
      ->type_name("N")
      ->check(at_least(0));
}

void add_input_options(CLI::App& command, Job& job) {
  const std::string group = "Inputs";
  add_repeated(command, "-i,--input", job.inputs, "An argument: a shape, a file, a value or JSON")
      ->type_name("[NAME=]VALUE")
      ->group(group);
  add_text_options(command, job, group);
  command.add_option("--method", job.method, "The method to run (default: forward)")->type_name("NAME")->group(group);
  add_repeated(command, "--call", job.calls, "A method to call first, such as reset_states")
      ->type_name("NAME")
      ->group(group);
  add_seed_option(command, job)->group(group);
  for (const PreprocessingKey& key : preprocessing_keys()) {
    const auto set = [&job, key](const std::string& text) {
      job.preprocessing[key.name] = text;
      parse_preprocessing(job.preprocessing);
    };
    command.add_option_function<std::string>(concat("--", key.name), set, key.help)
        ->type_name(key.form)
        ->group("Images, audio and tables");
  }
}

void add_cutting_options(CLI::App& command, Cutting& cutting) {
  const std::string group = "Items";
  auto* lines = command.add_flag("--lines", cutting.lines, "Each line of a text file is an item")->group(group);
  command.add_flag("--rows", cutting.rows, "Each row of a table is an item")->excludes(lines)->group(group);
  const auto allow_pair = [&cutting](const std::string& /*name*/) {
    if (cutting.text_columns.size() > 2) throw CLI::ValidationError("--text-column", "give one, or two for a pair");
  };
  add_repeated(command, "--text-column", cutting.text_columns, "The column with each row's text; twice for a pair")
      ->each(allow_pair)
      ->type_name("NAME")
      ->excludes(lines)
      ->group(group);
  command.add_option("--id-column", cutting.id_column, "The column with each row's id (default: FILE:LINE)")
      ->type_name("NAME")
      ->excludes(lines)
      ->group(group);
}

Job with_cutting(Job job, const BatchRequest& items) {
  const Cutting& cutting = items.cutting;
  if (job.text.files_are_texts && (cutting.lines || cutting.takes_rows() || std::ranges::count(items.sources, "-") > 0))
    throw Error(ExitCode::BadInput, "--text-files takes whole files, and neither lines, rows nor standard input");
  job.text.is_shared = !job.text.texts.empty() && !items.sources.empty();
  if (job.text.is_shared && job.text.texts.size() > 1)
    throw Error(ExitCode::BadInput, "items share one --text, which is the first of each one's pair");
  job.text.items_are_texts = cutting.lines || !cutting.text_columns.empty();
  return job;
}

void add_device_option(CLI::App& command, Job& job, const std::string& help) {
  command.add_option("-d,--device", job.device, help)->type_name("DEVICE")->transform(device_name())->group("Device");
}

void add_engine_option(CLI::App& command, Job& job) {
  add_choice<std::string>(command, "--engine", job.engine, {{"auto", ""}, {"libtorch", "libtorch"}, {"mlx", "mlx"}},
                          "What computes on the device; auto (default) is MLX for generating on a GPU")
      ->group("Device");
}

void add_weight_options(CLI::App& command, Job& job, const std::string& group) {
  add_choice<std::string>(command, "--dtype", job.dtype,
                          {{"float32", "float32"}, {"float16", "float16"}, {"bfloat16", "bfloat16"}},
                          "Casts floating weights, constants and inputs")
      ->group(group);
  add_choice<std::string>(command, "--quantize", job.quantize, {{"int8", "int8"}, {"int4", "int4"}},
                          "Rounds linear layers and embeddings to 8 or 4 bits, and shows what that costs")
      ->group(group);
}

void add_adaptation_options(CLI::App& command, Job& job) {
  const std::string group = "Device";
  command.add_option("--macos", job.macos, "The version of macOS whose rules the emulator follows, such as 14.5")
      ->type_name("VERSION")
      ->check(CLI::Validator(check_macos, ""))
      ->group(group);
  add_weight_options(command, job, group);
  add_choice(command, "--float64", job.float64,
             {{"error", Float64Policy::Error}, {"cast", Float64Policy::Cast}, {"cpu", Float64Policy::Cpu}},
             "On a device without float64: refuse (default), narrow it, or use the CPU")
      ->group(group);
  add_choice(command, "--fallback", job.fallback, {{"cpu", FallbackPolicy::Cpu}, {"error", FallbackPolicy::Error}},
             "For operators that the device cannot run (default: cpu)")
      ->group(group);
  for (const auto& [flag, selectors, help] :
       {std::tuple{"--cpu-op", &job.workarounds.cpu_ops, "Keeps this operator on the CPU"},
        {"--contiguous-op", &job.workarounds.contiguous_ops, "Gives this operator contiguous inputs"},
        {"--float32-op", &job.workarounds.float32_ops, "Computes this operator in float32"}}) {
    add_repeated(command, flag, *selectors, help)->type_name("OP[@FILE:LINE]")->group(group);
  }
  add_choice(command, "--optimize", job.optimize,
             {{"off", Optimization::Off}, {"auto", Optimization::Auto}, {"tune", Optimization::Tune}},
             "auto (default) follows fixed rules; tune measures candidates")
      ->group(group);
  add_amount(
      command, "--tune-seconds", [&job](double seconds) { job.tune_seconds = seconds; },
      "After this long, tune starts no further candidate (default: 20)")
      ->type_name("SECONDS")
      ->group(group);
  command.add_flag("--portable", job.portable, "Optimises only in ways that every device has")->group(group);
  for (const auto& [flag, steps, help] :
       {std::tuple{"--with-step", &job.steps.with, "Takes this step of a plan, as tune names it"},
        {"--without-step", &job.steps.without, "Leaves this step of a plan out"}}) {
    add_repeated(command, flag, *steps, help)
        ->check(CLI::IsMember(texts_of(plan_step_names)))
        ->type_name("STEP")
        ->group(group);
  }
}

void add_comparison_options(CLI::App& command, Job& job) {
  const std::string group = "Comparison";
  add_tolerance(command, "--atol", job.comparison.atol, "Absolute tolerance, for all outputs or one")->group(group);
  add_tolerance(command, "--rtol", job.comparison.rtol, "Relative tolerance, for all outputs or one")->group(group);
  add_repeated(command, "--ignore-output", job.comparison.ignored_outputs, "Leaves this output out of the comparison")
      ->type_name("NAME")
      ->group(group);
}

void add_general_options(CLI::App& command, Job& job, Presentation& presentation) {
  const std::string group = "General";
  add_repeated(command, "--load-library", job.libraries, "A shared library with the model's custom operators")
      ->type_name("FILE")
      ->group(group);
  command.add_flag("--allow-file-access", job.allow_file_access, "Lets the model read and write files")->group(group);
  const auto set_limit = [&job](const std::string& text) {
    const std::vector<std::string> parts = split(text, '=');
    const double value = parse_non_negative("--limit", parts.size() == 2 ? parts[1] : text);
    job.limits[parts[0]] = static_cast<int64_t>(std::min(value, 1e18));
  };
  command.add_option("--limit")
      ->description(
          "Moves tensor-bytes, image-pixels, archive-growth, nesting, line-bytes, memory-growth or gpu-memory")
      ->multi_option_policy(CLI::MultiOptionPolicy::TakeAll)
      ->each(set_limit)
      ->type_name("NAME=N")
      ->group(group);
  command.add_option("--threads", job.threads, "CPU threads")->type_name("N")->check(at_least(1))->group(group);
  const auto set_timeout = [&job](double seconds) {
    job.timeout_seconds = seconds;
    if (job.timeout_seconds == 0) throw CLI::ValidationError("--timeout", "must be above 0; leave it out for no limit");
  };
  add_amount(command, "--timeout", set_timeout, "Stops everything after this long, with exit 7")
      ->type_name("SECONDS")
      ->group(group);
  command.add_flag("--json", presentation.json, "Prints the report as JSON, on failure too")->group(group);
  auto* verbose = command.add_flag("-v,--verbose", presentation.verbose, "Logs each step and shortens no list");
  command.add_flag("-q,--quiet", presentation.quiet, "Prints only errors")
      ->excludes(verbose->group(group))
      ->group(group);
}

}  // namespace mpsrun
