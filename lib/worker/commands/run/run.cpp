#include <ATen/Parallel.h>

#include "base/text.h"
#include "base/whole_file.h"
#include "commands/commands.h"
#include "commands/first_steps.h"
#include "commands/generate/commands.h"
#include "commands/quantize/output_cost.h"
#include "commands/race.h"
#include "commands/run/expectation.h"
#include "commands/run/further_calls.h"
#include "commands/run/python_sample.h"
#include "commands/run/speed.h"
#include "device/host.h"
#include "graph/adapt/room.h"
#include "measure/diagnose/plain_move.h"
#include "protocol/answer_files.h"
#include "tasks/answerer.h"
#include "tasks/media_output.h"

namespace mpsrun {
namespace {

// Before the model runs, so that no work is lost.
void require_writable_outputs(const Job& job) {
  const std::string recorded = job.update ? job.expect : "";
  for (const std::string& path : {job.output, recorded}) {
    if (path.empty()) continue;
    if (path == recorded && is_named_like_answer(path))
      throw Error(ExitCode::BadInput, concat("an answer is expected from a .json file, and not from ", path));
    if (output_format_of(path) == OutputFormat::Jpeg && path == recorded)
      throw Error(ExitCode::BadInput,
                  concat("a JPEG would not match what it was made from, so ", path, " cannot be expected"),
                  "Name a .png file.");
    if (path == recorded) make_folder(std::filesystem::absolute(path).parent_path());
    require_writable(path);
  }
}

// The CPU would spend minutes on such a model. Freezing uses a copy up, and only a .pt2 is cheap to load again.
void require_room_before_reference(LoadedModel& model, const Device& device, const Job& job, Context& context) {
  if (!model.is_exported() || !may_lack_room(model.weights(), device)) return;
  const Program frozen = freeze_model(model, std::nullopt, device, job.optimize, context).program;
  require_room_in_advance(model, frozen, device, job.dtype, context);
}

Comparison with_more(const CheckedRun& run, const std::vector<LeafComparison>& more, const Criteria& criteria) {
  Comparison comparison = run.comparison;
  if (more.empty()) return comparison;
  comparison.outputs.insert(comparison.outputs.end(), more.begin(), more.end());
  comparison.precision = criteria.precision.name;
  comparison.status = overall_status(comparison.outputs);
  return comparison;
}

Answered answer_of(const WindowedAnswer& whole, const Answerer& answerer, const Prepared& inputs,
                   const Comparison& with_cpu, const Job& job) {
  try {
    return whole.answer.text ? Answered{{}, whole.answer} : answerer.answer(whole.outputs, inputs);
  } catch (const Error&) {
    require_match(with_cpu, job.repair);  // A device's NaN is no fault of the input.
    throw;
  }
}

void report_answer(const Answered& answered, Report& report) {
  report.answer = answered.answer;
  for (size_t i = 0; report.outputs && i < answered.top.size(); ++i) (*report.outputs)[i].top = answered.top[i];
}

void save(const std::string& path, const Leaves& outputs, const std::function<at::Tensor()>& draw,
          const MediaOutput& media, Context& context) {
  if (path.empty()) return;
  context.enter(Stage::Write);
  if (const OutputFormat format = output_format_of(path); draw && is_image(format)) {
    write_whole_file(path, encode_image(format, draw()));
  } else {
    write_outputs(path, outputs, media, context.report.findings);
  }
  context.report.saved = path;
}

void record(const std::string& path, const Comparison& comparison, const Leaves& outputs,
            const std::function<at::Tensor()>& draw, const MediaOutput& media, Context& context) {
  if (path.empty()) {
    context.report.findings.push_back({FindingKind::NothingRecorded, Severity::Note,
                                       "--update records only the cases that name a file in \"expect\""});
  } else if (comparison.status != Status::Mismatch) {
    save(path, outputs, draw, media, context);
  }
}

// It ends the run's session, whose weights the CPU's own plan would otherwise come on top of.
void time_both(const LoadedModel& model, CheckedRun& run, const Call& call, const Job& job, Timings& timings,
               Context& context) {
  const Device& device = run.runner().device();
  context.enter(Stage::Device);
  const auto [latency, transfer_ms] = time_device(run.runner(), job.timing);
  timings.device = latency;
  timings.transfer_ms = transfer_ms;
  timings.cpu_threads = at::get_num_threads();
  if (device.is_cpu()) {
    timings.cpu = latency;
    return;
  }
  Findings& findings = context.report.findings;
  findings = with_fallback_shares(findings, run.runner().adapted());
  const Program frozen = run.runner().adapted().frozen;
  const size_t weight_bytes = run.runner().adapted().weights->bytes();
  run.session.reset();
  device.empty_caches();
  return_free_memory();
  const Latency cpu = time_cpu(model, frozen, call, tuning_options(job), weight_bytes, job.timing, context);
  timings.cpu = cpu;
  if (!latency || !transfer_ms) return;
  const double speedup = cpu.median_ms / latency->median_ms;
  timings.speedup = speedup;
  timings.speedup_with_transfer = cpu.median_ms / (latency->median_ms + *transfer_ms);
  if (speedup > 1) return;
  findings.push_back({.kind = FindingKind::CpuFaster,
                      .severity = Severity::Warning,
                      .message = concat("the CPU is faster than ", device.label(), " for these inputs"),
                      .hint = "A GPU gains on larger batches."});
}

// From here on the outputs are the plan's, so that what is timed is what is checked and saved. `rival` is the other
// engine, if --optimize tune has one to race.
CheckedRun fastest_run(CheckedRun run, const Device* rival, LoadedModel& model, const Call& call, const Job& job,
                       Context& context) {
  run = with_plan(std::move(run), call, job.seed, context);
  std::optional<PlanInfo> plan = run.session->take_plan_info();
  if (plan && rival != nullptr) {
    Race result = race(run, *rival, model, call, session_options(job), context);
    plan->candidates.push_back(result.rival);
    if (result.winner) {
      run = std::move(*result.winner);
      PlanInfo own = run.session->take_plan_info().value_or(PlanInfo());
      own.candidates = plan->candidates;
      own.seconds += plan->seconds;
      own.flags = {"--engine", rival->engine().name};
      plan = own;
    }
  }
  context.report.optimization = plan;
  context.report.engine = run.runner().device().engine();
  return run;
}

}  // namespace

void run_model(const Job& job, Context& context) {
  Report& report = context.report;
  require_writable_outputs(job);
  const std::optional<Expected> expected = read_expectation(job);

  const std::shared_ptr<const Device> device = open_reported_device(job.device, job, context);
  LoadedModel model = load_model(job, context);
  Timings& timings = report.timings.emplace(Timings{.load_ms = model.load_ms()});
  if (generates_text(model, job.answer.task)) {
    run_generation(job, expected, device, model, context);
    return;
  }
  const Answerer answerer(model, answer_request(job), context);
  context.add(answerer.findings());
  if (!job.once && !job.reference_only) require_room_before_reference(model, *device, job, context);
  const Call call = bind_and_run_reference(model, input_options(job), job.once, context);
  if (job.reference_only) return;
  report_cost(model, call, job, context);

  const FrozenModel frozen = freeze_reported(model, call.inputs, *device, job, context);
  timings.optimize_ms = frozen.freeze_ms;
  std::unique_ptr<Device> rival;
  CheckedRun run = run_and_compare(model, frozen.program, call, *device, session_options(job), context);
  report_outputs(run, report);
  keeping_findings(run.findings, [&] { require_known_outputs(job.comparison, run.outputs); });
  if (!job.once && !job.without_plans) {
    context.enter(Stage::Plan, run.findings);
    rival = open_rival(job, device);
    context.enter(stage_of_work_on(*device), run.findings);
  }
  if (!job.once) run = fastest_run(std::move(run), rival.get(), model, call, job, context);
  report_run(run, report);
  report_plans(run.session->plan_uses(), report);
  context.enter(Stage::Compare);
  timings.move_ms = run.first_call.move_ms;
  timings.first_call_ms = run.first_call.call_ms;

  const WindowedAnswer whole = run_further_calls(run, call, model, answerer, job, context);
  MediaOutput media = for_inputs(report.inputs.value_or(std::vector<ValueInfo>()), call.prepared,
                                 media_output(model, job.preprocessing, job.output_rate));
  const Answered answered = answer_of(whole, answerer, call.prepared, run.comparison, job);
  report_answer(answered, report);
  media.answer = answered.whole_answer();
  // Boxes and tints are no outputs to expect.
  const std::function<at::Tensor()> picture = answerer.answers_with_picture() ? answered.draw : nullptr;

  const Criteria& criteria = run.runner().criteria();
  std::vector<LeafComparison> more;
  if (expected && !expected->is_answer_alone) {
    const bool expects_picture = picture && expected->reshaping == OutputFormat::Png;
    const Leaves outputs = expects_picture ? Leaves{{"picture", picture().permute({2, 0, 1})}} : whole.outputs;
    more = compare_with_expected(outputs, *expected, media, criteria, *run.noise);
  } else if (call.prepared.is_example && model.quantized_weights().empty() && model.options().method == "forward") {
    more = compare_with_python(model, run.outputs, criteria, *run.noise);
  }
  const Comparison comparison = with_more(run, more, criteria);
  report.comparison = comparison;

  if (job.strict) {
    context.enter(Stage::Device);
    if (const auto failure = try_plain_move(model, call.inputs, device->with_libtorch(), report.findings))
      throw strict_failure(model, *failure, device->with_libtorch());
  }

  save(job.output, whole.outputs, answered.draw, media, context);
  if (job.update) record(job.expect, comparison, whole.outputs, picture, media, context);

  if (!job.once && !job.untimed) time_both(model, run, call, job, timings, context);
  model.file().require_unchanged();
  if (expected && run.comparison.status != Status::Mismatch) {
    const bool differ = comparison.status == Status::Mismatch;
    require_same_answer(expected_answer(*expected, whole.outputs, differ, answerer, call.prepared), media.answer,
                        job.expect);
  }
  require_match(comparison, job.repair, expected ? job.expect : "what Python gave at the export");
}

}  // namespace mpsrun
