#include "base/text.h"
#include "base/whole_file.h"
#include "base/wording.h"
#include "commands/commands.h"
#include "commands/fix/exported.h"
#include "commands/fix/repairing_run.h"
#include "commands/generate/setup.h"
#include "commands/quantize/output_cost.h"
#include "graph/adapt/fix/fixed_file.h"
#include "graph/adapt/hazards.h"
#include "measure/diagnose/plain_move.h"
#include "tasks/arguments/task.h"

namespace mpsrun {
namespace {

// The repairs are always those that MPS needs. Any other device is only a further place to verify them.
bool uses_real_mps(const std::string& device) {
  if (device == "auto") return mps_is_present();
  return device.starts_with("mps") && device != "mps-emulated";
}

std::map<std::string, std::string> extra_files_of_torchscript(const LoadedModel& model, const Context& context) {
  std::map<std::string, std::string> files = new_extra_files(context);
  // Those were the outputs of other weights.
  if (!files.empty() && model.is_from_export()) files["sample_outputs.json"] = R"({"outputs": []})";
  files.insert(model.file().facts().extra_files.begin(), model.file().facts().extra_files.end());
  return files;
}

void write_fixed_torchscript(LoadedModel& model, const FixDevices& devices, const Job& job, Context& context) {
  Report& report = context.report;
  const bool generates = generates_text(model, job.answer.task);
  if (generates && !model.source().other_methods().empty())
    throw Error(ExitCode::BadInput, concat(job.model, " has several programs, and TorchScript would hold only one"),
                "Give -o a name that ends in .pt2. --method encoder fixes only that one.");
  if (has_text_tower(model.file()))
    throw Error(ExitCode::BadInput, concat(job.model, " has two towers, and TorchScript would hold only one"),
                "Give -o a name that ends in .pt2.");
  const Call call = bind_and_run_reference(model, input_options(job), false, context);
  if (generates && !job.quantize.empty()) GenerationSetup(without_prompt(job), model, context).report_cost();
  if (!generates) report_cost(model, call, job, context);

  context.enter(Stage::Adapt);
  const FrozenMethods methods = freeze_all_methods(model, call.inputs, *devices.mps, job.optimize);
  context.add(methods.findings);
  const auto [run, fault_of_biases] =
      run_for_fixing(model, methods.programs.front(), call, *devices.mps, job, session_options(job), context);
  const FixedFile fixed = make_fixed_file(model, methods, run.runner().adapted(), fault_of_biases,
                                          extra_files_of_torchscript(model, context), context);
  add_new(report.findings, fixed.findings);
  for (const Program& method : methods.programs) context.add(find_size_hazards(method, report.findings));

  context.enter(Stage::Device);
  const Verification verification(run, call, devices, job.comparison);
  for (const Device* device : devices.all())
    verification.require_right(*device,
                               [&] { return run_fixed_file(model, fixed.bytes, verification.inputs(), *device); });
  Finding& note = report.findings.emplace_back(
      verified(job.method + " was reloaded", devices, report.inputs.value_or(std::vector<ValueInfo>())));
  std::vector<std::string> others;
  for (size_t i = 1; i < methods.schemas.size(); ++i) others.push_back(methods.schemas[i].name());
  if (!others.empty()) note.message += "; kept, but not run: " + list_some(others);

  context.enter(Stage::Write);
  write_whole_file(job.output, fixed.bytes);
}

}  // namespace

void fix_model(const Job& job, Context& context) {
  Report& report = context.report;
  require_writable(job.output);
  FixDevices devices{open_reported_device(uses_real_mps(job.device) ? "mps" : "mps-emulated", job, context),
                     job.device.starts_with("cuda") ? open_device(job.device, report.findings) : nullptr};
  LoadedModel model = load_model(job, context);
  if (devices.cuda && model.needs_autograd()) {
    report.findings.push_back({FindingKind::Verified, Severity::Warning,
                               "it was not run on cuda: autograd serves one accelerator a process, here the emulator"});
    devices.cuda.reset();
  }
  (writes_exported_program(job) ? write_fixed_programs : write_fixed_torchscript)(model, devices, job, context);
  report.saved = job.output;
}

}  // namespace mpsrun
