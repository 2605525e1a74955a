#include "graph/adapt/support/refusal.h"

#include "base/text.h"
#include "data/tensor/dtype.h"

namespace mpsrun {

bool is_float64_scalar(const c10::IValue& value) {
  return value.isTensor() && value.toTensor().defined() && value.toTensor().dim() == 0 &&
         value.toTensor().scalar_type() == at::kDouble;
}

Refusal refusal_of_tensor(const Node& node, const at::Tensor& tensor, const Device& device) {
  std::string what = concat("tensors of ", tensor.dim(), " dimensions");
  if (tensor.layout() != at::kStrided) what = lowercase(concat(tensor.layout(), " tensors"));
  if (tensor.is_nested()) what = "nested tensors";
  if (!device.holds(tensor.scalar_type())) what = dtype_name(tensor.scalar_type());
  return {&node, is_float64(tensor) ? RefusalCause::TakesFloat64 : RefusalCause::UnheldTensor,
          concat(device.type(), " has no ", what)};
}

Refusal refusal_of_missing_kernel(const Node& node, const std::string& missing) {
  std::string reason = concat("it needs ", missing, ", which has no MPS kernel");
  if (missing == op_name(node)) reason = "it has no MPS kernel";
  if (!missing.starts_with("aten::")) reason = "no MPS kernel is known for it";
  return {&node, RefusalCause::MissingKernel, reason};
}

}  // namespace mpsrun
