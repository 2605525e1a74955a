#include "base/text.h"
#include "jobs/jobs.h"
#include "jobs/opening.h"
#include "jobs/repair.h"
#include "jobs/repro.h"
#include "passes/repairs.h"

namespace mpsrun {

void diff_model(const Job& job, Progress& progress) {
  Report& report = progress.report;
  if (!job.repro.empty()) require_free_folder(job.repro);
  const std::unique_ptr<Device> device = open_reported_device(job.device, job, progress);
  Subject subject(job, progress);
  const Call call = bind_and_run_reference(subject, progress);
  const Program tuned = prepare_program(subject, call.inputs, *device, progress);
  const auto deployment = deploy_and_compare(subject, call, tuned, *device, progress);
  report.timings.reset();

  progress.enter(Stage::Device);
  const Located located = locate(deployment->placement().program, *device, deployment->inputs(), job.seed);
  report.operators_checked = located.checked;
  const bool outputs_differ = report.comparison && report.comparison->status == Status::Mismatch;
  std::optional<Suspect> first = outputs_differ ? located.overflow : std::nullopt;
  if (!located.wrong.empty()) first = located.wrong.front();
  if (!first) {
    if (!outputs_differ) return;
    throw Error(
        ExitCode::Mismatch, "the outputs differ, but every operator agrees with the CPU for the same inputs",
        "Unless the model takes another branch on this device, rounding errors add up. Try a wider dtype, or --atol.\n"
        "Folding batch norms changes the rounding too; --optimize off leaves them as they are.");
  }

  Divergence& divergence = report.divergence.emplace(first->divergence);
  divergence.module = module_path_of(*first->node, subject.modules());
  for (const auto& [node, later] : located.wrong) {
    if (later.op == divergence.op && later.where == divergence.where) continue;
    add_once(report.findings,
             {"also_diverges", Severity::Warning, later.op + " disagrees with the CPU too", later.where, later.op});
  }
  if (!job.repro.empty()) {
    progress.enter(Stage::Write);
    write_repro(job.repro, *first, located.wrong.empty() ? located.overflow_call : located.first_wrong_call, *device);
    report.saved = job.repro;
  }
  throw Error(ExitCode::Mismatch, Problem{concat(divergence.op,
                                                 located.wrong.empty() ? " is the first to fail: "
                                                                       : " is the first to disagree with the CPU: ",
                                                 divergence.message),
                                          "mpsrun run --repair works around it.", divergence.where});
}

}  // namespace mpsrun
