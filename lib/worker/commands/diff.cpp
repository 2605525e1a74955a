#include "commands/diff.h"

#include <nlohmann/json.hpp>

#include "base/text.h"
#include "commands/commands.h"
#include "commands/first_steps.h"
#include "commands/generate/commands.h"
#include "commands/quantize/output_cost.h"
#include "commands/rewriter.h"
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

// The rest of the folder needs no Python, and is worth having without it.
void add_exported_repro(const Job& job, Context& context) {
  const std::filesystem::path folder = std::filesystem::absolute(job.repro);
  std::filesystem::remove(folder / "model.pt2");
  try {
    const Rewriter rewriter(job, context);
    rewriter.run({{"repro", folder.string()}});
    rewriter.keep_as(folder / "model.pt2");
  } catch (const Error& error) {
    context.add({{.kind = FindingKind::OutputNotSaved,
                  .severity = Severity::Warning,
                  .message = concat(job.repro, " has no model.pt2: ", error.problem().message),
                  .hint = error.problem().hint}});
  }
}

}  // namespace

void report_first_divergence(const Divergences& found, const DiffedCall& call, const LoadedModel& model,
                             const Device& device, const Job& job, Context& context) {
  const bool has_wrong_kernel = !found.wrong.empty();
  const std::optional<WrongOperator> first = has_wrong_kernel ? std::optional(found.wrong.front()) : found.overflow;
  if (!first || (!has_wrong_kernel && !call.outputs_differ)) return;

  Divergence& divergence = context.report.divergence.emplace(first->divergence);
  divergence.module = module_path_of(*first->node, model.modules());
  divergence.token = call.token;
  context.add(later_divergences(found, divergence));
  if (!job.repro.empty()) {
    context.enter(Stage::Write);
    write_repro(job.repro, *first, has_wrong_kernel ? found.first_wrong_call : found.overflow_call, device);
    add_exported_repro(job, context);
    context.report.saved = job.repro;
  }
  const char* verb = has_wrong_kernel ? " is the first to disagree with the CPU" : " is the first to fail";
  const std::string place = call.token ? concat(", for new token ", *call.token) : "";
  throw Error(ExitCode::Mismatch, Problem{concat(divergence.op, verb, place, ": ", divergence.message),
                                          "mpsrun run --repair works around it.", divergence.where});
}

Error every_operator_agrees() {
  return {
      ExitCode::Mismatch, "the outputs differ, but every operator agrees with the CPU for the same inputs",
      "Unless the model takes another branch on this device, rounding errors add up. Try a wider dtype, or --atol.\n"
      "Folding batch norms changes the rounding too; --optimize off leaves them as they are."};
}

void diff_model(const Job& job, Context& context) {
  Report& report = context.report;
  if (!job.repro.empty() && job.engine == "mlx")
    throw Error(ExitCode::BadInput, "--repro writes a program for PyTorch, which cannot show a fault of MLX");
  if (!job.repro.empty()) require_free_folder(job.repro);
  const SharedDevice device = open_reported_device(job.device, job, context);
  LoadedModel model = load_model(job, context);
  if (generates_text(model, job.answer.task)) {
    diff_generation(job, device, model, context);
    return;
  }
  const Call call = bind_and_run_reference(model, input_options(job), false, context);
  report_cost(model, call, job, context);
  const FrozenModel frozen = freeze_reported(model, call.inputs, *device, job, context);
  const CheckedRun run = run_and_compare(model, frozen.program, call, *device, session_options(job), context);
  report_run(run, report);
  require_known_outputs(job.comparison, run.outputs);

  context.enter(Stage::Device);
  const Divergences found = find_divergences(run.runner().rerun_on_device(call.inputs, job.seed));
  report.operators_checked = found.checked;
  const bool outputs_differ = run.comparison.status == Status::Mismatch;
  report_first_divergence(found, {outputs_differ}, model, *device, job, context);
  if (outputs_differ) throw every_operator_agrees();
}

}  // namespace mpsrun
