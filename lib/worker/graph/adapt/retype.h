// Casts a program and its inputs to another floating dtype. Integers stay integers.
#pragma once

#include "device/device.h"
#include "graph/ir/program.h"
#include "protocol/report.h"

namespace mpsrun {

struct DtypeCast {
  c10::ScalarType to = at::kFloat;
  bool only_float64 = false;
  bool keeps_float32 = false;  // For a model in half precision, which has asked for it where it needs it.
  bool keeps_angles = false;   // In half precision, a rotary embedding could not tell late positions apart.

  c10::ScalarType operator()(c10::ScalarType dtype) const;
};

// Casts weights, constants, state, the graph's own casts, and results that become floating on their own, such as
// `arange(n) / 2`. Finding those takes `inputs` and one run on the CPU. The tensors that `program` had are left
// unchanged.
void retype(Program& program, Stack* inputs, const Device& device, const DtypeCast& dtype_cast, Findings& findings);

// The dtype that a node's constant `dtype` argument asks for.
std::optional<c10::ScalarType> requested_dtype(const Node& node);

// The tensor in its own dtype, with finite values clamped to the range of its new one. Nothing if all are within it.
std::optional<at::Tensor> clamped_for(const at::Tensor& tensor, const DtypeCast& dtype_cast);

// Further inputs for such a program.
Stack retyped(const Stack& inputs, const DtypeCast& dtype_cast);

}  // namespace mpsrun
