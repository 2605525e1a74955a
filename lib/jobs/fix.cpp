#include <torch/csrc/jit/serialization/import.h>

#include "base/text.h"
#include "base/whole_file.h"
#include "base/wording.h"
#include "formats/dtype.h"
#include "formats/nested.h"
#include "jobs/jobs.h"
#include "jobs/opening.h"
#include "jobs/plain_recipe.h"
#include "jobs/repair.h"
#include "measure/compare.h"
#include "model/source.h"
#include "model/whole_graph.h"
#include "passes/equivalents.h"
#include "passes/optimize.h"
#include "passes/portable.h"
#include "passes/repairs.h"
#include "passes/scan.h"
#include "passes/workarounds.h"

namespace mpsrun {
namespace {

using torch::jit::Module;

struct Methods {
  std::vector<c10::FunctionSchema> schemas;
  std::vector<Program> programs;  // The method of --method first.
  WeightNames names;
  Module original;  // Keeps the storages that `names` points to from being reused.
};

Methods freeze_all_methods(const Subject& subject, const Stack& inputs, const Device& device, Findings& findings) {
  const Module module = subject.file().load();
  Methods methods{{module.get_method(subject.job().method).function().getSchema()}, {}, weight_names(module), module};
  for (const torch::jit::Method& method : module.get_methods()) {
    const bool serializes = method.name() == "__getstate__" || method.name() == "__setstate__";
    if (method.name() != subject.job().method && !serializes) methods.schemas.push_back(method.function().getSchema());
  }
  for (const c10::FunctionSchema& schema : methods.schemas) {
    const Program& program = methods.programs.emplace_back(Program{whole_graph(module, schema.name()), module});
    const Stack arguments = methods.programs.size() == 1 ? inputs : assumed_inputs(program);
    const Locations locations(program, arguments, device, {}, Locations::Reading::Unfrozen);
    report_repairs(program, locations, device, findings);
    mark_detours(program, locations);
  }
  std::vector<std::string> readable;
  for (const auto& attribute : module.type()->getAttributes()) {
    if (!attribute.getType()->is_module() && !can_hold_tensors(attribute.getType()) &&
        attribute.getName() != "training")
      readable.push_back(attribute.getName());
  }
  freeze(methods.programs, readable, subject.job().optimize, findings);
  return methods;
}

// For a method that there are no inputs to run: the same treatment, as far as the graph alone shows.
Program adapt_without_running(const Program& method, const Deployment& deployment, Findings& findings) {
  Findings unmatched_flags;
  Program program = with_equivalents(method, deployment.device(), findings);
  for (const Retyping& retyping : deployment.retypings())
    retype(program, nullptr, deployment.device(), retyping, findings);
  program = with_workarounds(program, nullptr, deployment.device(), deployment.remedies(), unmatched_flags);
  program.self = deployment.program().self;
  return program;
}

std::vector<PlacedMethod> place_all(const Methods& methods, const Deployment& deployment, Findings& findings) {
  const Device& device = deployment.device();
  const std::set<std::string> roaming = roaming_attributes(methods.programs);
  std::vector<PlacedMethod> placed;
  for (size_t i = 0; i < methods.programs.size(); ++i) {
    const Program program =
        i == 0 ? deployment.program() : adapt_without_running(methods.programs[i], deployment, findings);
    const Stack inputs = i == 0 ? deployment.inputs() : assumed_inputs(program);
    Survey unrun = scan(program, inputs, device, i == 0 ? deployment.surveyed() : Directions());
    unrun.directions.roaming_attributes = roaming;
    Findings already_reported;
    direct_to_host(program, inputs, device, deployment.remedies(), unrun.directions, already_reported);
    for (const Refusal& refusal : unrun.refusals) {
      const std::string op = op_name(*refusal.node);
      add_once(findings, {"cpu_fallback", Severity::Repaired,
                          concat(op, " runs on the CPU, in code that was not run: ", refusal.reason),
                          where_of(*refusal.node), op});
    }
    placed.push_back({methods.schemas[i], place(program, inputs, device, unrun.directions)});
  }
  return placed;
}

// Loads the bytes as their user would, and compares with the original's outputs on the CPU.
void verify(const std::string& bytes, const Subject& subject, const Call& call, const Deployment& deployment,
            const Device& device, const Comparison& accepted) {
  const std::string failure = concat("the fixed model was not written, since on ", device.type(), ' ');
  Leaves outputs;
  try {
    std::istringstream stream(bytes);
    outputs = run_plain_recipe(subject, torch::jit::load(stream, at::kCPU), deployment.inputs(), device);
  } catch (const std::exception& error) {
    const Problem problem = explain_exception(error);
    throw Error(ExitCode::FailsOnDevice, Problem{concat(failure, "it fails: ", problem.message), "", problem.where});
  }
  Criteria criteria{precision_of(deployment.program(), deployment.inputs(), device), subject.job().comparison,
                    !deployment.retypings().empty()};
  for (const LeafComparison& leaf : accepted.outputs) {
    if (leaf.status == Status::Random) criteria.random_leaves.insert(leaf.name);
  }
  // Where ties were broken otherwise than on the CPU, the device's own outputs are the ones to repeat.
  const auto against_device = compare_leaves(outputs, deployment.outputs(), criteria);
  if (overall_status(against_device) != Status::Mismatch || !call.reference) return;
  for (const LeafComparison& leaf : compare_leaves(outputs, call.reference->outputs, criteria)) {
    if (leaf.status == Status::Mismatch)
      throw Error(ExitCode::Mismatch, concat(failure, leaf.name, " differs: ", leaf.message));
  }
}

}  // namespace

void fix_model(const Job& job, Progress& progress) {
  Report& report = progress.report;
  require_writable_apart(job.output, {job.model});
  // The repairs are always those that MPS needs. Another device is only a further place to verify them.
  const bool real =
      job.device.starts_with("mps") ? job.device != "mps-emulated" : job.device == "auto" && mps_is_present();
  const std::unique_ptr<Device> device = open_reported_device(real ? "mps" : "mps-emulated", job, progress);
  std::unique_ptr<Device> further = job.device.starts_with("cuda") ? open_device(job.device, report.findings) : nullptr;

  Subject subject(job, progress);
  if (further && calls_autograd(subject.graph())) {
    report.findings.push_back({"verified", Severity::Warning,
                               "it was not run on cuda: autograd serves one accelerator a process, here the emulator"});
    further.reset();
  }
  const Call call = bind_and_run_reference(subject, progress);
  progress.enter(Stage::Adapt);
  const Methods methods = freeze_all_methods(subject, call.inputs, *device, report.findings);
  const auto deployment = deploy_and_compare(subject, call, methods.programs.front(), *device, progress);
  report.timings.reset();
  const Comparison comparison = report.comparison.value_or(Comparison());
  require_match(comparison, job);

  progress.enter(Stage::Adapt);
  Module fixed = make_portable(place_all(methods, *deployment, report.findings), deployment->program().self, *device,
                               methods.names);
  // Only their shapes and dtypes are saved, so that the file can be run with no -i.
  if (!subject.file().facts().traced_inputs.empty()) fixed.store_traced_inputs(job.method, deployment->inputs());
  const std::string bytes = serialize(fixed, subject.file().facts().extra_files);

  progress.enter(Stage::Device);
  std::vector<std::string> verified;
  for (const Device* target : std::vector<const Device*>{&cpu_device(), device.get(), further.get()}) {
    if (target == nullptr) continue;
    verify(bytes, subject, call, *deployment, *target, comparison);
    verified.push_back(target->type());
  }
  std::vector<std::string> others;
  for (size_t i = 1; i < methods.schemas.size(); ++i) others.push_back(methods.schemas[i].name());
  report.findings.push_back({"verified", Severity::Note,
                             concat(job.method, " was reloaded and verified after a plain .to(), on ", join(verified),
                                    others.empty() ? "" : "; kept, but not run: " + list_some(others))});

  progress.enter(Stage::Write);
  write_whole_file(job.output, bytes);
  report.saved = job.output;
}

}  // namespace mpsrun
