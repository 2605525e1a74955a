// A library for --load-library, with an operator that only has a CPU kernel.

#include <ATen/core/Tensor.h>
#include <torch/library.h>

// NOLINTBEGIN: the macros' own names.
TORCH_LIBRARY(acme, library) { library.def("triple(Tensor x) -> Tensor"); }

TORCH_LIBRARY_IMPL(acme, CPU, library) {
  library.impl("triple", [](const at::Tensor& x) { return x.mul(3); });
}
// NOLINTEND
