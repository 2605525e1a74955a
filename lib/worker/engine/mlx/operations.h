// Puts one call of an operator into the terms of the module that links MLX.
#pragma once

#include "engine/mlx/module/library.h"
#include "graph/ir/program.h"

namespace mpsrun {

// Nothing for a dtype that MLX's GPUs lack.
std::optional<lowering::Dtype> lowered_dtype(c10::ScalarType dtype);

// Why MLX cannot hold the tensor. Empty if it can.
std::string objection_to_tensor(const at::Tensor& tensor);

// For a tensor that it can hold. The elements of a constant are laid out once, however many regions read them.
lowering::Tensor lowered_variable(const at::Tensor& tensor, int64_t id);
lowering::Tensor lowered_constant(const at::Tensor& tensor);

using TensorLowering = std::function<lowering::ArgumentValue(const at::Tensor&)>;

// Without its results. Throws std::invalid_argument for an argument of a kind that no handler takes.
lowering::Operation operation_for(const Node& node, const Stack& arguments, const TensorLowering& lower);

}  // namespace mpsrun
