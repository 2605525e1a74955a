#include "commands/commands.h"
#include "commands/first_steps.h"
#include "commands/generate/commands.h"
#include "commands/quantize/output_cost.h"
#include "graph/adapt/attention_masks.h"
#include "graph/adapt/hazards.h"
#include "measure/diagnose/plain_move.h"

namespace mpsrun {
namespace {

// Nothing if no -i was given and the file does not tell enough.
std::optional<Call> bind_if_possible(LoadedModel& model, const Job& job, Context& context) {
  try {
    return bind_and_run_reference(model, input_options(job), false, context);
  } catch (const Error& error) {
    // What MLX takes is known only from a run.
    if (error.code() != ExitCode::BadInput || !job.inputs.empty() || job.engine == "mlx") throw;
    context.report.inputs.reset();
    context.report.findings.push_back(
        {.kind = FindingKind::ScanOnly,
         .severity = Severity::Warning,
         .message = "there were no inputs, so the graph was only scanned: " + error.problem().message,
         .hint = "Give them with -i, to check limits that depend on shapes too."});
    return std::nullopt;
  }
}

// What `run` would do with one set of flags. A refusal does not end the check, which lists everything at once.
struct Trial {
  std::optional<CheckedRun> run;
  Findings findings;
  std::optional<Error> failure;
};

class Checker {
 public:
  Checker(LoadedModel& model, const Program& frozen, const std::optional<Call>& call, const Device& device,
          const Progress& progress)
      : model_(model), frozen_(frozen), call_(call), device_(device), progress_(progress) {}

  // What the graph alone shows, in every branch.
  AdaptedModel adapt_without_running(const Job& job) const {
    AdaptOptions options{.workarounds = job.workarounds};
    if (job.float64 == Float64Policy::Cast || !job.dtype.empty())
      options.casts = {{.to = at::kFloat, .only_float64 = true}};
    progress_.enter(Stage::Adapt);
    return adapt(model_, frozen_, std::nullopt, device_, options, progress_);
  }

  Trial try_flags(const Job& job) const {
    Trial trial;
    try {
      if (call_) {
        const CheckedRun& run =
            trial.run.emplace(run_and_compare(model_, frozen_, *call_, device_, session_options(job), progress_));
        require_known_outputs(job.comparison, run.outputs);
        progress_.enter(Stage::Device);
        if (device_.follows_mps_rules()) {
          trial.findings = find_hazards(run.runner().adapted(), job.seed).warnings();
          add_all(trial.findings, find_unsafe_masks(frozen_, device_, call_->inputs));
        }
        require_match(run.comparison);
      } else {
        const AdaptedModel adapted = adapt_without_running(job);
        trial.findings = adapted.findings;
        add_all(trial.findings, judge_refusals(adapted.support, model_, adapted.inputs, device_,
                                               {job.float64, job.fallback}, adapted.requested));
      }
    } catch (const Error& error) {
      add_all(trial.findings, findings_of(error));
      trial.failure = Error(error.code(), error.problem());
    }
    return trial;
  }

  // A plain move has none of the job's flags, so what they hide from `findings` counts too.
  std::optional<Problem> foresee_plain_failure(Findings findings) const {
    const AdaptedModel unflagged = adapt_without_running({});
    add_all(findings, judge_refusals(unflagged.support, model_, unflagged.inputs, device_,
                                     {Float64Policy::Cpu, FallbackPolicy::Cpu}, {}));
    return foresee_plain_move(findings);
  }

  // The one flag with which a failed trial succeeds, or nothing. Each is tried, and none is guessed.
  std::string flag_that_helps(const Job& job, const Findings& findings) const {
    const auto works_with = [&](auto Job::* flag, auto value) {
      Job changed = job;
      changed.*flag = value;
      return !try_flags(changed).failure;
    };
    if (has_kind(findings, FindingKind::Float64) && works_with(&Job::float64, Float64Policy::Cast))
      return "--float64 cast";
    if (has_kind(findings, FindingKind::Float64) && works_with(&Job::float64, Float64Policy::Cpu))
      return "--float64 cpu";
    if (has_kind(findings, FindingKind::UnsupportedOperator) && works_with(&Job::fallback, FallbackPolicy::Cpu))
      return "--fallback cpu";
    return {};
  }

 private:
  LoadedModel& model_;
  const Program& frozen_;
  const std::optional<Call>& call_;
  const Device& device_;
  const Progress& progress_;
};

}  // namespace

void check_model(const Job& job, Context& context) {
  Report& report = context.report;
  const SharedDevice device = open_reported_device("mps-emulated", job, context);
  LoadedModel model = load_model(job, context);
  const Findings portability = find_portability_faults(model.module());
  context.add(portability);
  const bool runs_on_macos = !has_kind(portability, FindingKind::NotOnMacos);
  // Of a language model, its own sample shows the hazards, and a short generation all else.
  const bool generates = generates_text(model, job.answer.task);
  const std::optional<Call> call = bind_if_possible(model, generates ? without_prompt(job) : job, context);
  if (call && !generates) report_cost(model, *call, job, context);
  const FrozenModel frozen =
      freeze_reported(model, call ? std::optional(call->inputs) : std::nullopt, *device, job, context);

  const Checker checker(model, frozen.program, call, *device, context);
  Trial trial = checker.try_flags(job);
  if (trial.run) report_run(*trial.run, report);
  trial.run.reset();
  context.add(trial.findings);
  try {
    if (generates && !trial.failure) check_generation(job, device, model, context);
  } catch (const Error& error) {
    if (error.code() != ExitCode::Mismatch && error.code() != ExitCode::FailsOnDevice) throw;
    trial.failure = error;
  }

  if (device->follows_mps_rules()) {
    const AdaptedModel unrun = checker.adapt_without_running(job);
    if (call) context.add(find_untaken_refusals(unrun.support, report.findings));
    context.add(find_size_hazards(unrun.program, report.findings));
  }

  context.enter(Stage::Device);
  const Device& emulator = device->with_libtorch();
  const std::optional<Problem> plain = call ? try_plain_move(model, call->inputs, emulator, report.findings)
                                            : checker.foresee_plain_failure(report.findings);
  if (plain)
    report.findings.push_back({FindingKind::PlainMoveFails, Severity::Warning,
                               "a plain .to(\"mps\") fails: " + plain->message, plain->where});
  CheckResult& result = report.check.emplace(CheckResult{.ran = call.has_value(),
                                                         .run_works = !trial.failure && runs_on_macos,
                                                         .plain_works = !plain && runs_on_macos,
                                                         .macos = job.macos,
                                                         .plain_move = describe_plain_move(model, emulator)});
  if (!runs_on_macos) throw Error(ExitCode::FailsOnDevice, "the model cannot be loaded or run on a Mac");
  if (trial.failure) {
    result.run_works_with = checker.flag_that_helps(job, trial.findings);
    throw Error(*trial.failure);
  }
  if (plain && job.strict) throw strict_failure(model, *plain, emulator);
}

}  // namespace mpsrun
