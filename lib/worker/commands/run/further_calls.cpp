#include "commands/run/further_calls.h"

#include "commands/first_steps.h"
#include "data/inputs/text_calls.h"
#include "graph/runtime/exceptions.h"

namespace mpsrun {
namespace {

constexpr int64_t calls_between_checks = 20;

Reference reference_for(CpuReference& cpu, const Stack& inputs, uint64_t seed, const Progress& progress) {
  progress.enter(Stage::Cpu);
  cpu.reset_state();
  try {
    return cpu.run(inputs, seed);
  } catch (const Error&) {
    throw;
  } catch (const std::exception& error) {
    throw Error(ExitCode::FailsOnCpu, explain_exception(error));
  }
}

JudgedCall checked_call(Session& session, const Stack& inputs, const Reference& reference, const Progress& progress) {
  const auto call_and_judge = [&](Route route) {
    progress.enter(stage_of_work_on(session.runner().device()));
    const Leaves outputs = session.call(inputs, reference.seed, route);
    const Runner& runner = session.runner();
    RoundingNoise noise(runner.rerun_on_cpu(inputs, reference.seed), runner.criteria().precision);
    const Evidence evidence{outputs, reference, runner.rerun_on_device(inputs, reference.seed), noise};
    return JudgedCall{outputs, compare_with_cpu(evidence, runner.criteria(), progress)};
  };
  return session.settle(call_and_judge(Route::Fastest), [&] { return call_and_judge(Route::GeneralGraph); });
}

}  // namespace

WindowedAnswer run_further_calls(const CheckedRun& run, const Call& first, LoadedModel& model, const Answerer& answerer,
                                 const Job& job, Context& context) {
  const Prepared& prepared = first.prepared;
  const bool has_further_texts = prepared.calls && prepared.calls->all.size() > 1;
  if (!has_further_texts && !prepared.long_recording) return {{}, run.outputs};
  require_match(run.comparison, job.repair);
  Session& session = *run.session;
  CpuReference cpu(model);
  int64_t index = 0;
  std::set<std::string> checked_shapes{call_signature(first.inputs)};
  const auto run_call = [&](const Stack& inputs) {
    model.require_accepted(inputs);
    ++index;
    const bool has_turn = index % calls_between_checks == 0 || (has_further_texts && index < calls_between_checks);
    const bool is_due = checked_shapes.insert(call_signature(inputs)).second || has_turn;
    context.enter(stage_of_work_on(session.runner().device()));
    if (job.once || !is_due) return session.call(inputs, job.seed);
    const JudgedCall judged = checked_call(session, inputs, reference_for(cpu, inputs, job.seed, context), context);
    context.add_new(judged.verdict.findings);
    if (judged.verdict.differs()) context.report.comparison = judged.verdict.comparison;
    require_match(judged.verdict.comparison);
    return judged.outputs;
  };
  const auto run_window = [&](const at::Tensor& samples) {
    Stack inputs = first.inputs;
    inputs.front() = samples;
    return run_call(inputs);
  };
  WindowedAnswer whole;
  if (prepared.long_recording) {
    whole = answerer.answer_in_windows({*prepared.long_recording, first.inputs.front().toTensor(), run.outputs,
                                        run_window, !job.output.empty() || !job.expect.empty(),
                                        [&](const AnswerPiece& piece) { context.send({.piece = piece}); }});
  } else {
    whole.outputs = prepared.calls->run_rest(first.inputs, run.outputs, run_call);
    context.report.outputs = describe_contents(whole.outputs);
  }
  context.add_new(session.take_findings());
  return whole;
}

}  // namespace mpsrun
