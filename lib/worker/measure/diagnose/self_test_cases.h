// The operators, dtypes and strides of the self-test.
#pragma once

#include <ATen/core/Tensor.h>

#include <span>

namespace mpsrun {

// TorchScript expressions of the tensors x and y.
std::span<const char* const> check_expressions();

// Further ones, for the handlers of MLX that those do not reach. Each is lowered whole in float32.
std::span<const char* const> handler_expressions();

// For weights in 8 and 4 bits, on either engine. They name the operators of graph/quantize as mpsrun.NAME.
std::span<const char* const> packed_expressions();

std::span<const char* const> check_layouts();

// 2x4x6x8 values on the CPU. In a floating dtype they are all different, and exact.
at::Tensor check_values(c10::ScalarType dtype, int64_t stride);

// The same values with other strides. `move` takes their storage to where they are needed.
at::Tensor laid_out(const at::Tensor& values, std::string_view layout,
                    const std::function<at::Tensor(const at::Tensor&)>& move);

}  // namespace mpsrun
