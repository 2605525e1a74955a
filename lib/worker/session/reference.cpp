#include "session/reference.h"

#include <ATen/CPUGeneratorImpl.h>

#include "base/text.h"
#include "base/wording.h"
#include "data/tensor/dtype.h"
#include "device/device.h"
#include "graph/ir/operator_kinds.h"
#include "graph/ir/source_lines.h"
#include "graph/runtime/exceptions.h"

namespace mpsrun {
namespace {

// A model whose layers disagree about their dtype fails on every device.
Findings find_odd_weights(const LoadedModel& model) {
  Findings findings;
  const auto usual = main_dtype(model.weights());
  for (const Weight& weight : model.weights()) {
    if (!usual || !c10::isFloatingType(weight.dtype) || weight.dtype == *usual) continue;
    findings.push_back(
        {FindingKind::MixedDtypes, Severity::Error,
         concat(weight.label(), " is ", dtype_name(weight.dtype), ", and most weights are ", dtype_name(*usual)),
         where_of(*weight.reader)});
  }
  return findings;
}

}  // namespace

struct CpuReference::Copy {
  torch::jit::Module module;
};

CpuReference::CpuReference(LoadedModel& model) : model_(model) {}

CpuReference::~CpuReference() = default;

void CpuReference::reset_state() { copy_.reset(); }

Reference CpuReference::run(const Stack& inputs, uint64_t seed) {
  if (!copy_) copy_ = std::make_unique<Copy>(Copy{model_.take_module()});
  const Stack own_inputs = map_tensors(inputs, [](const at::Tensor& tensor) { return cpu_device().upload(tensor); });
  cpu_device().seed(seed);
  const at::Generator& generator = at::detail::getDefaultCPUGenerator();
  const at::Tensor state = generator.get_state();
  Leaves outputs = model_.call(copy_->module, own_inputs, model_.source().executor());
  return {std::move(outputs), !state.equal(generator.get_state()), seed};
}

Reference reference_from(const Rerun& on_cpu) {
  Reference reference{.outputs = {}, .seed = on_cpu.seed};
  reference.outputs = on_cpu.run([&](const Node& node, Stack& stack, torch::jit::Operation& kernel) {
    reference.drew_random_numbers = reference.drew_random_numbers || draws_random_numbers(node, stack);
    kernel(stack);
  });
  return reference;
}

ErrorWithFindings explain_cpu_failure(const LoadedModel& model, const Arguments& arguments,
                                      const std::exception& error) {
  if (arguments.objection) return {*arguments.objection, {}};
  Problem problem = explain_exception(error);
  std::vector<std::string> tensors;
  for (const ValueInfo& info : arguments.info) {
    if (info.shape) tensors.push_back(concat(info.name, " as ", info.dtype, ' ', format_shape(*info.shape)));
  }
  if (arguments.usage_hint) {
    problem.message = concat("the inputs could not be inferred: with ", list_some(tensors), ", ", problem.message);
    problem.hint = *arguments.usage_hint;
    return {Error(ExitCode::BadInput, problem), {}};
  }
  if (!tensors.empty()) problem.hint = concat("It was given ", list_some(tensors), '.');
  if (is_out_of_memory(error)) problem.hint += " Try a smaller batch.";
  return {Error(ExitCode::FailsOnCpu, problem),
          classify(error) == Failure::MayBeAboutDtypes ? find_odd_weights(model) : Findings()};
}

}  // namespace mpsrun
