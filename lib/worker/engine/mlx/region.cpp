#include "engine/mlx/region.h"

#include <torch/csrc/jit/ir/constants.h>

#include "base/text.h"

namespace mpsrun {
namespace {

bool may_hold_indices(const at::Tensor& tensor) { return c10::isIntegralType(tensor.scalar_type(), false); }

// Undefined unless it is one of integers that the host knows.
at::Tensor indices_on_host(const at::Tensor& tensor) {
  if (!may_hold_indices(tensor)) return {};
  const MlxElements* elements = mlx_elements_of(tensor);
  return elements != nullptr ? elements->on_host() : tensor.resolve_neg().contiguous();
}

void throw_if_any(const std::optional<lowering::Violation>& violation) {
  if (violation) throw exception_for(*violation);
}

lowering::Evaluation evaluate_region(const MlxRegion& region, const std::vector<at::Tensor>& read,
                                     const MlxTarget& mlx) {
  std::vector<lowering::ArrayHandle> arrays;
  std::vector<at::Tensor> indices;
  std::vector<const void*> addresses;
  for (const size_t position : region.inputs) {
    arrays.push_back(array_of(read[position], mlx));
    const at::Tensor& known = indices.emplace_back(indices_on_host(read[position]));
    addresses.push_back(known.defined() ? known.const_data_ptr() : nullptr);
  }
  throw_if_any(region.function->check(addresses));
  const auto assign_to_donors = [&](const auto& array_for) {
    for (const lowering::Donation& donation : region.donations) {
      if (MlxElements* donor = mlx_elements_of(read[region.inputs[donation.input]])) donor->assign(array_for(donation));
    }
  };
  assign_to_donors([](const lowering::Donation& /*donation*/) { return nullptr; });
  lowering::Evaluation evaluation = region.function->run(std::move(arrays));
  assign_to_donors([&](const lowering::Donation& donation) { return evaluation.outputs[donation.output]; });
  throw_if_any(evaluation.violation);
  return evaluation;
}

}  // namespace

std::out_of_range exception_for(const lowering::Violation& violation) {
  return std::out_of_range(concat(violation.message, violation.where.empty() ? "" : " at ", violation.where));
}

c10::IValue CallValues::at(const Value* value) const {
  const auto found = values_.find(value);
  if (found != values_.end()) return found->second;
  TORCH_INTERNAL_ASSERT(value->node()->kind() == c10::prim::Constant);
  return torch::jit::toIValue(value).value_or(c10::IValue());
}

Stack CallValues::at(c10::ArrayRef<Value*> values) const {
  Stack held;
  for (const Value* value : values) held.push_back(at(value));
  return held;
}

void CallValues::set(c10::ArrayRef<Value*> values, Stack held) {
  for (size_t i = 0; i < values.size(); ++i) values_[values[i]] = std::move(held.at(i));
}

std::string region_signature(const Stack& values) {
  if (values.empty()) return {};
  const std::vector<at::Tensor> tensors = tensors_in(values);
  std::string signature = call_signature(values) + sharing_signature(tensors);
  for (const at::Tensor& tensor : tensors) {
    if (may_hold_indices(tensor) && is_known_on_host(tensor)) signature += 'h';
    signature += tensor.layout() == at::kStrided && !tensor.is_nested() ? concat(tensor.strides()) : "other";
  }
  return signature;
}

int64_t MlxRegion::run(CallValues& values, const MlxTarget& mlx) const {
  std::vector<at::Tensor> tensors = tensors_in(values.at(reads));
  const lowering::Evaluation evaluation = function ? evaluate_region(*this, tensors, mlx) : lowering::Evaluation();
  for (size_t i = 0; i < outputs.size(); ++i) {
    const auto& [sizes, strides, dtype, target] = outputs[i];
    at::Tensor output = tensor_on_mlx(MlxElements(evaluation.outputs[i]), sizes, strides, dtype);
    if (!keeps_arrays) output = on_cpu(output);
    tensors.push_back(target ? at::Tensor(tensors[*target].copy_(output)) : output);
  }
  values.set(results, map_tensors(result_forms, [&](const at::Tensor& form) {
               const auto position = positions.find(form.unsafeGetTensorImpl());
               return position == positions.end() ? form : tensors[position->second];
             }));
  return evaluation.undonated_bytes;
}

}  // namespace mpsrun
