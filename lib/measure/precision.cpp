#include "measure/precision.h"

#include "base/text.h"
#include "formats/dtype.h"
#include "formats/nested.h"
#include "passes/retype.h"

namespace mpsrun {

Precision Precision::of(c10::ScalarType dtype) {
  return {dtype_name(c10::toRealValueType(dtype)), mpsrun::epsilon(dtype)};
}

Precision Precision::with_tf32() const {
  return name == "float32" ? Precision{"TF32", mpsrun::epsilon(at::kHalf)} : *this;
}

Precision precision_of(const Program& program, const Stack& inputs, const Device& device) {
  std::optional<Precision> coarsest;
  const auto count = [&](const Precision& precision) { coarsest = coarser(coarsest.value_or(precision), precision); };
  const auto count_dtype = [&](c10::ScalarType dtype) {
    if ((c10::isFloatingType(dtype) && !c10::isFloat8Type(dtype)) || c10::isComplexType(dtype))
      count(Precision::of(dtype));
  };
  for (const at::Tensor& tensor : tensors_in(inputs)) count_dtype(tensor.scalar_type());
  for (const at::Tensor& tensor : tensors_in(program.self._ivalue())) count_dtype(tensor.scalar_type());
  bool tf32 = false;
  for (const Node* node : all_nodes(*program.graph)) {
    const auto constant = constant_tensor(*node);
    if (constant && constant->dim() > 0) count_dtype(constant->scalar_type());
    if (!is_operator(*node)) continue;
    if (const auto dtype = requested_dtype(*node)) count_dtype(*dtype);
    // A rounding error upstream can move a value by a whole quantization step.
    if (contains(op_name(*node), "quantize")) count({"8-bit quantized", 1.0 / 256});
    tf32 = tf32 || device.uses_tf32(op_name(*node));
  }
  const Precision found = coarsest.value_or(Precision::of(at::kFloat));
  return tf32 ? found.with_tf32() : found;
}

}  // namespace mpsrun
