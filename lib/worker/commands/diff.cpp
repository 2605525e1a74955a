#include "base/text.h"
#include "commands/commands.h"
#include "commands/first_steps.h"
#include "measure/diagnose/repro.h"

namespace mpsrun {
namespace {

Findings later_divergences(const Divergences& found, const Divergence& first) {
  Findings findings;
  for (const auto& [node, later, is_random] : found.wrong) {
    if (later.op == first.op && later.where == first.where) continue;
    add_once(findings, {FindingKind::AlsoDiverges, Severity::Warning, later.op + " disagrees with the CPU too",
                        later.where, later.op});
  }
  return findings;
}

}  // namespace

void diff_model(const Job& job, Context& context) {
  Report& report = context.report;
  if (!job.repro.empty() && job.engine == "mlx")
    throw Error(ExitCode::BadInput, "--repro writes a program for PyTorch, which cannot show a fault of MLX");
  if (!job.repro.empty()) require_free_folder(job.repro);
  const std::unique_ptr<Device> device = open_reported_device(job.device, job, context);
  LoadedModel model = load_model(job, context);
  const Call call = bind_and_run_reference(model, input_options(job), false, context);
  const FrozenModel frozen = freeze_reported(model, call.inputs, *device, job, context);
  const CheckedRun run = run_and_compare(model, frozen.program, call, *device, session_options(job), context);
  report_run(run, report);
  require_known_outputs(job.comparison, run.outputs);

  context.enter(Stage::Device);
  const Divergences found = find_divergences(run.runner().rerun_on_device(call.inputs, job.seed));
  report.operators_checked = found.checked;
  const bool outputs_differ = run.comparison.status == Status::Mismatch;
  const bool has_wrong_kernel = !found.wrong.empty();
  if (!has_wrong_kernel && !outputs_differ) return;
  const std::optional<WrongOperator> first = has_wrong_kernel ? std::optional(found.wrong.front()) : found.overflow;
  if (!first) {
    throw Error(
        ExitCode::Mismatch, "the outputs differ, but every operator agrees with the CPU for the same inputs",
        "Unless the model takes another branch on this device, rounding errors add up. Try a wider dtype, or --atol.\n"
        "Folding batch norms changes the rounding too; --optimize off leaves them as they are.");
  }

  Divergence& divergence = report.divergence.emplace(first->divergence);
  divergence.module = module_path_of(*first->node, model.modules());
  context.add(later_divergences(found, divergence));
  if (!job.repro.empty()) {
    context.enter(Stage::Write);
    write_repro(job.repro, *first, has_wrong_kernel ? found.first_wrong_call : found.overflow_call, *device);
    report.saved = job.repro;
  }
  const char* verb = has_wrong_kernel ? " is the first to disagree with the CPU: " : " is the first to fail: ";
  throw Error(ExitCode::Mismatch, Problem{concat(divergence.op, verb, divergence.message),
                                          "mpsrun run --repair works around it.", divergence.where});
}

}  // namespace mpsrun
