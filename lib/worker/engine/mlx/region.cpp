#include "engine/mlx/region.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/empty_strided.h>
#include <torch/csrc/jit/ir/constants.h>

#include "base/text.h"

namespace mpsrun {
namespace {

at::Tensor with_strides(const at::Tensor& row_major, const MlxRegion::Output& output) {
  if (row_major.strides().equals(output.strides)) return row_major;
  return at::empty_strided(output.sizes, output.strides, output.dtype).copy_(row_major);
}

std::vector<void*> addresses_of(const std::vector<at::Tensor>& tensors) {
  std::vector<void*> addresses(tensors.size());
  std::ranges::transform(tensors, addresses.begin(), [](const at::Tensor& tensor) { return tensor.data_ptr(); });
  return addresses;
}

}  // namespace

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
  std::string signature = call_signature(values);
  std::unordered_map<const c10::TensorImpl*, size_t> numbers;
  for (const at::Tensor& tensor : tensors_in(values)) {
    signature += concat('#', numbers.try_emplace(tensor.unsafeGetTensorImpl(), numbers.size()).first->second);
    signature += tensor.layout() == at::kStrided && !tensor.is_nested() ? concat(tensor.strides()) : "other";
  }
  return signature;
}

void MlxRegion::run(CallValues& values) const {
  std::vector<at::Tensor> tensors = tensors_in(values.at(reads));
  std::vector<at::Tensor> given;
  given.reserve(inputs.size());
  for (const size_t position : inputs) given.push_back(tensors[position].resolve_neg().contiguous());
  std::vector<at::Tensor> computed;
  computed.reserve(outputs.size());
  for (const Output& output : outputs) computed.push_back(at::empty(output.sizes, output.dtype));

  if (const auto violation = function ? function->run(addresses_of(given), addresses_of(computed)) : std::nullopt)
    throw std::out_of_range(concat(violation->message, violation->where.empty() ? "" : " at ", violation->where));

  for (size_t i = 0; i < outputs.size(); ++i) {
    const std::optional<size_t> target = outputs[i].overwrites;
    tensors.push_back(target ? at::Tensor(tensors[*target].copy_(computed[i])) : with_strides(computed[i], outputs[i]));
  }
  values.set(results, map_tensors(result_forms, [&](const at::Tensor& form) {
               const auto position = positions.find(form.unsafeGetTensorImpl());
               return position == positions.end() ? form : tensors[position->second];
             }));
}

}  // namespace mpsrun
