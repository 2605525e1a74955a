// A dry run that needs only shapes need not compute. For a language model, that would take longer than the real call.
#pragma once

#include "graph/ir/program.h"

namespace mpsrun {

// A sketch is for a graph that takes every value of its floating tensors, since it gives them zeros.
enum class DryRun : uint8_t { Computed, Sketched };

// Zeros on the CPU, which take no memory until they are written.
at::Tensor blank_tensor(at::IntArrayRef sizes, c10::ScalarType dtype);
at::Tensor blank_like(const at::Tensor& tensor);

// As `evaluate`, but floating results on the CPU may be blank, and a write to such a tensor is left out.
void sketch(Node& node, Stack& stack);

}  // namespace mpsrun
