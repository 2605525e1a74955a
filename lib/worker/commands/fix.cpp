#include "base/text.h"
#include "base/whole_file.h"
#include "base/wording.h"
#include "commands/commands.h"
#include "commands/first_steps.h"
#include "generation/language_model.h"
#include "graph/adapt/fix/fixed_file.h"
#include "graph/adapt/hazards.h"
#include "graph/runtime/exceptions.h"
#include "measure/diagnose/plain_move.h"

namespace mpsrun {
namespace {

// The repairs are always those that MPS needs. Any other device is only a further place to verify them.
bool uses_real_mps(const std::string& device) {
  if (device == "auto") return mps_is_present();
  return device.starts_with("mps") && device != "mps-emulated";
}

// Loads the bytes as their user would, and compares with the original's outputs on the CPU.
void verify(const std::string& bytes, const LoadedModel& model, const Call& call, const CheckedRun& run,
            const Device& device, const ComparisonOptions& options) {
  const std::string failure = concat("the fixed model was not written, since on ", device.type(), ' ');
  Leaves outputs;
  try {
    outputs = run_fixed_file(model, bytes, run.runner().adapted().inputs, device);
  } catch (const std::exception& error) {
    const Problem problem = explain_exception(error);
    throw Error(ExitCode::FailsOnDevice,
                Problem{.message = concat(failure, "it fails: ", problem.message), .where = problem.where});
  }
  Criteria criteria = criteria_for(run.runner().adapted(), options, device);
  criteria.random_leaves = run.random_outputs;
  // Where ties were broken otherwise than on the CPU, the device's own outputs are the ones to repeat.
  if (overall_status(run.noise->compare(outputs, run.outputs, criteria)) != Status::Mismatch || !call.reference) return;
  for (const LeafComparison& leaf : run.noise->compare(outputs, call.reference->outputs, criteria)) {
    if (leaf.status == Status::Mismatch)
      throw Error(ExitCode::Mismatch, concat(failure, leaf.name, " differs: ", leaf.message));
  }
}

// "forward was reloaded and verified after a plain .to(), on cpu, mps, for x as float32 1x3x224x224 only"
std::string describe_verification(const FrozenMethods& methods, const std::vector<std::string>& devices,
                                  const std::vector<ValueInfo>& inputs) {
  std::vector<std::string> shapes;
  for (const ValueInfo& input : inputs) {
    if (input.shape) shapes.push_back(concat(input.name, " as ", input.dtype, ' ', format_shape(*input.shape)));
  }
  std::vector<std::string> others;
  for (size_t i = 1; i < methods.schemas.size(); ++i) others.push_back(methods.schemas[i].name());
  return concat(methods.schemas.front().name(), " was reloaded and verified after a plain .to(), on ", join(devices),
                shapes.empty() ? "" : concat(", for ", list_some(shapes, 8), " only"),
                others.empty() ? "" : "; kept, but not run: " + list_some(others));
}

}  // namespace

void fix_model(const Job& job, Context& context) {
  Report& report = context.report;
  require_writable(job.output);
  if (lowercase(job.output).ends_with(".pt2"))
    throw Error(ExitCode::BadInput, "fix writes TorchScript, and no .pt2 file", "Give -o a name that ends in .pt.");
  const std::unique_ptr<Device> device =
      open_reported_device(uses_real_mps(job.device) ? "mps" : "mps-emulated", job, context);
  std::unique_ptr<Device> cuda = job.device.starts_with("cuda") ? open_device(job.device, report.findings) : nullptr;
  LoadedModel model = load_model(job, context);
  if (generates_text(model, job.answer.task) && !model.source().other_methods().empty())
    throw Error(ExitCode::BadInput, concat(job.model, " has several programs, and TorchScript would hold only one"),
                "--method encoder fixes that one.");
  if (cuda && model.needs_autograd()) {
    report.findings.push_back({FindingKind::Verified, Severity::Warning,
                               "it was not run on cuda: autograd serves one accelerator a process, here the emulator"});
    cuda.reset();
  }
  const Call call = bind_and_run_reference(model, input_options(job), false, context);

  context.enter(Stage::Adapt);
  const FrozenMethods methods = freeze_all_methods(model, call.inputs, *device, job.optimize);
  context.add(methods.findings);
  const CheckedRun run = run_and_compare(model, methods.programs.front(), call, *device, session_options(job), context);
  report_run(run, report);
  require_known_outputs(job.comparison, run.outputs);
  require_match(run.comparison, job.repair);
  context.add(find_hazards(run.runner().adapted(), job.seed));

  const FixedFile fixed = make_fixed_file(model, methods, run.runner().adapted(), context);
  add_new(report.findings, fixed.findings);
  for (const Program& method : methods.programs) context.add(find_size_hazards(method, report.findings));

  context.enter(Stage::Device);
  std::vector<std::string> verified;
  for (const Device* target : std::vector<const Device*>{&cpu_device(), device.get(), cuda.get()}) {
    if (target == nullptr) continue;
    verify(fixed.bytes, model, call, run, *target, job.comparison);
    verified.push_back(target->type());
  }
  report.findings.push_back(
      {FindingKind::Verified, Severity::Note,
       describe_verification(methods, verified, report.inputs.value_or(std::vector<ValueInfo>()))});

  context.enter(Stage::Write);
  write_whole_file(job.output, fixed.bytes);
  report.saved = job.output;
}

}  // namespace mpsrun
