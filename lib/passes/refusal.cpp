#include "passes/refusal.h"

#include "base/text.h"
#include "formats/dtype.h"

namespace mpsrun {

bool is_float64_scalar(const c10::IValue& value) {
  return value.isTensor() && value.toTensor().defined() && value.toTensor().dim() == 0 &&
         value.toTensor().scalar_type() == at::kDouble;
}

std::string describe_unheld(const at::Tensor& tensor, const Device& device) {
  std::string what = concat("tensors of ", tensor.dim(), " dimensions");
  if (tensor.layout() != at::kStrided) what = lowercase(concat(tensor.layout(), " tensors"));
  if (tensor.is_nested()) what = "nested tensors";
  if (!device.holds(tensor.scalar_type())) what = dtype_name(tensor.scalar_type());
  return concat(device.type(), " has no ", what);
}

std::string describe_missing(const std::string& missing, const Node& node) {
  if (!missing.starts_with("aten::")) return "no MPS kernel is known for it";
  return missing == op_name(node) ? "it has no MPS kernel" : concat("it needs ", missing, ", which has no MPS kernel");
}

}  // namespace mpsrun
