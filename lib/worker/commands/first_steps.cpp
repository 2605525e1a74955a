#include "commands/first_steps.h"

#include "base/fingerprint.h"
#include "base/text.h"
#include "commands/quantize/savings.h"
#include "device/mps_rules.h"
#include "engine/mlx/device.h"
#include "generation/language_model.h"
#include "graph/runtime/model_output.h"
#include "tasks/arguments/task.h"

namespace mpsrun {
namespace {

// `fix` repairs all programs, and starts with the main one.
OpenedModel open_program_for(const Job& job, const Progress& progress) {
  LoadOptions options = load_options(job);
  const bool has_texts = !job.text.texts.empty() || job.text.items_are_texts || job.text.files_are_texts ||
                         std::ranges::any_of(job.inputs, is_named_like_prose);
  OpenedModel opened = open_model(options, progress);
  const bool may_switch = has_texts && job.method == "forward" && job.command != Command::Fix;
  if (!may_switch || !has_text_tower(opened.file)) return opened;
  if (!job.text.texts.empty() && !job.inputs.empty())
    throw Error(ExitCode::BadInput, "the model embeds a photo or a text, and not both in one call",
                "--classes ranks texts for a photo.");
  options.method = TextTower::program;
  return open_model(options, progress);
}

}  // namespace

std::unique_ptr<Device> open_device_of(const std::string& name, const Job& job, Context& context) {
  context.enter(Stage::Probe);
  mps_rules::set_target_macos(job.macos.empty() ? std::nullopt : std::optional(mps_rules::parse_version(job.macos)));
  return open_device(name, context.report.findings);
}

std::unique_ptr<Device> with_engine_of(const Job& job, std::unique_ptr<Device> device) {
  return job.engine == "mlx" ? open_mlx(std::move(device)) : std::move(device);
}

std::unique_ptr<Device> open_reported_device(const std::string& name, const Job& job, Context& context) {
  std::unique_ptr<Device> device = open_device_of(name, job, context);
  context.report.device = device->info();
  device = with_engine_of(job, std::move(device));
  context.report.engine = device->engine();
  return device;
}

LoadedModel load_model(const Job& job, Context& context) {
  OpenedModel opened = open_program_for(job, context);
  context.add(opened.findings);
  // The report of `compare` names its two models elsewhere.
  if (job.command != Command::Compare)
    context.report.model = {job.model, opened.options.method, opened.signature,
                            job.once ? "" : file_fingerprint(opened.file.path())};
  LoadedModel model(std::move(opened), context);
  context.add(model.findings());
  report_quantization(model, job, context);
  if (job.answer.needs_cues && stated_task(model, job.answer.task).task != Task::Transcribe)
    throw Error(ExitCode::BadInput,
                concat("subtitles need a model that transcribes, which ", job.model, " does not do"),
                "For a CTC model of your own, add --task transcribe.");
  GenerationOptions unused;
  // In `compare`, it may be for the other model.
  if (job.command == Command::Compare) unused.language = job.generation.language;
  const bool has_generation_flags = job.generation != unused || !job.bench.prompt_lengths.empty();
  if (has_generation_flags && !generates_text(model, job.answer.task))
    throw Error(ExitCode::BadInput, concat("some flags are for generating text, which ", job.model, " does not do"),
                "For a graph of your own, add --task generate.");
  return model;
}

Call bind_and_run_reference(LoadedModel& model, const InputOptions& options, bool once, Context& context) {
  context.enter(Stage::Inputs);
  const std::vector<Arguments> candidates = candidate_arguments(model, options);
  const bool is_certain = candidates.size() == 1 && !candidates.front().usage_hint;

  std::vector<ErrorWithFindings> failures;
  for (const Arguments& arguments : candidates) {
    context.report.inputs = arguments.info;
    std::optional<Reference> reference;
    try {
      if (!once || !is_certain) {
        context.enter(Stage::Cpu);
        reference = CpuReference(model).run(arguments.values, options.seed);
        ModelOutput::mute();
      }
    } catch (const Error&) {
      throw;
    } catch (const std::exception& error) {
      context.log(error.what());
      failures.push_back(explain_cpu_failure(model, arguments, error));
      continue;
    }
    context.add(arguments.findings);
    return {arguments.values, once ? std::nullopt : std::move(reference), arguments.prepared};
  }
  context.report.inputs = candidates.front().info;
  throw ErrorWithFindings(failures.front());
}

FrozenModel freeze_reported(LoadedModel& model, const std::optional<Stack>& inputs, const Device& device,
                            const Job& job, Context& context) {
  FrozenModel frozen = freeze_model(model, inputs, device, job.optimize, context);
  context.add(frozen.findings);
  return frozen;
}

void report_outputs(const CheckedRun& run, Report& report) {
  report.outputs = describe_contents(run.outputs);
  report.comparison = run.comparison;
  report.repair_flags = run.repair_flags;
}

void report_run(const CheckedRun& run, Report& report) {
  report_outputs(run, report);
  add_new(report.findings, run.findings);
}

void report_plans(const std::vector<PlanUse>& uses, Report& report) {
  if (uses.empty()) return;
  std::vector<PlanUse>& all = report.plans ? *report.plans : report.plans.emplace();
  all.insert(all.end(), uses.begin(), uses.end());
}

}  // namespace mpsrun
