#include "graph/adapt/fix/fixed_file.h"

#include "base/text.h"
#include "device/faults/findings.h"
#include "graph/adapt/freeze.h"
#include "graph/adapt/hazards.h"
#include "graph/adapt/support/static_check.h"
#include "graph/adapt/workarounds.h"
#include "graph/ir/source_lines.h"

namespace mpsrun {
namespace {

// What callers may read, such as labels or a sample rate.
std::vector<std::string> plain_attributes(const torch::jit::Module& module) {
  std::vector<std::string> names;
  for (const auto& attribute : module.type()->getAttributes()) {
    const bool is_plain = !attribute.getType()->is_module() && !can_hold_tensors(attribute.getType());
    if (is_plain && attribute.getName() != "training") names.push_back(attribute.getName());
  }
  return names;
}

AdaptedModel adapt_like(const AdaptedModel& first, const LoadedModel& model, const Program& method,
                        const Progress& progress, Findings& findings) {
  AdaptedModel adapted = adapt(model, method, std::nullopt, *first.device,
                               {.workarounds = first.workarounds, .casts = first.casts}, progress);
  adapted.program.self = first.program.self;
  // What the flags match has been reported for the first method.
  for (const Finding& finding : adapted.findings) {
    if (finding.kind == FindingKind::Equivalent || finding.kind == FindingKind::ValuesClamped)
      add_once(findings, finding);
  }
  return adapted;
}

// Also keeps on the CPU what the device would refuse in code that was not run. `met` is what a run has shown.
PlacedProgram place_for_any_input(const AdaptedModel& adapted, const PlacementConstraints& met,
                                  const std::set<std::string>& roaming, Findings& findings) {
  const Device& device = *adapted.device;
  Support unrun = check_support_statically(adapted.program, adapted.inputs, device, met);
  unrun.constraints.roaming_attributes = roaming;
  unrun.constraints.on_host.insert(adapted.requested.begin(), adapted.requested.end());
  for (const Refusal& refusal : unrun.refusals) {
    const std::string op = op_name(*refusal.node);
    add_once(findings,
             {FindingKind::CpuFallback, Severity::Repaired,
              concat(op, " runs on the CPU, in code that was not run: ", refusal.reason), where_of(*refusal.node), op});
  }
  return place(adapted.program, adapted.inputs, device, unrun.constraints, *adapted.weights);
}

}  // namespace

FrozenMethods freeze_all_methods(const LoadedModel& model, const Stack& inputs, const Device& device,
                                 Optimization level) {
  const torch::jit::Module module = model.file().load(ModelSource::Purpose::Fix);
  const std::string& first = model.options().method;
  FrozenMethods methods{.schemas = {module.get_method(first).function().getSchema()},
                        .programs = {},
                        .names = {},
                        .original = module,
                        .packer = Packer(model.options().quantized_bits),
                        .findings = {}};
  for (const torch::jit::Method& method : module.get_methods()) {
    const bool serializes = method.name() == "__getstate__" || method.name() == "__setstate__";
    if (method.name() != first && !serializes) methods.schemas.push_back(method.function().getSchema());
  }
  methods.packer.pack(module, texts_of(methods.schemas, &c10::FunctionSchema::name));
  methods.names = weight_names(module);
  for (const c10::FunctionSchema& schema : methods.schemas) {
    const auto known_inputs = methods.programs.empty() ? std::optional(inputs) : std::nullopt;
    methods.programs.push_back(
        inline_method(module, schema.name(), known_inputs, device, model.source(), methods.findings));
  }
  freeze(methods.programs, plain_attributes(module), level, methods.findings);
  return methods;
}

FixedFile make_fixed_file(const LoadedModel& model, const FrozenMethods& methods, const AdaptedModel& adapted,
                          const std::optional<mps_rules::MetFault>& met_fault,
                          const std::map<std::string, std::string>& extra_files, const Progress& progress) {
  progress.enter(Stage::Adapt);
  FixedFile file;
  const std::set<std::string> roaming = roaming_attributes(methods.programs);
  std::vector<PlacedMethod> placed{
      {methods.schemas[0], place_for_any_input(adapted, adapted.support.constraints, roaming, file.findings)}};
  for (size_t i = 1; i < methods.programs.size(); ++i) {
    const AdaptedModel other = adapt_like(adapted, model, methods.programs[i], progress, file.findings);
    placed.push_back({methods.schemas[i], place_for_any_input(other, {}, roaming, file.findings)});
  }
  // TorchScript does not fix the rank of an input, so a call that was not run may meet the fault.
  const std::optional<mps_rules::MetFault> of_biases = met_fault ? met_fault : fault_of_biases_on_any_mac();
  for (const PlacedMethod& method : placed) {
    if (of_biases && separate_biases(*method.placement.program.graph))
      add_once(file.findings, workaround_finding(*of_biases));
  }
  torch::jit::Module fixed = export_fixed_module(placed, adapted.program.self, *adapted.device, methods.names);
  // Only their shapes and dtypes are saved, so that the file can be run with no -i.
  if (model.is_exported() || !model.file().facts().traced_inputs.empty())
    fixed.store_traced_inputs(model.options().method, adapted.inputs);
  file.bytes = serialize(fixed, extra_files);
  return file;
}

}  // namespace mpsrun
