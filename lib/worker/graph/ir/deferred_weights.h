// A weight that a pass has cast or scaled is computed from the file's only when it is needed, so that the host never
// holds all of them. Until then the graph has a meta tensor of its shape and dtype, whose values throw if read.
#pragma once

#include "data/tensor/nested.h"
#include "graph/ir/graph.h"

namespace mpsrun {

inline constexpr int64_t fewest_elements_of_large_weight = 4096;

// A dense matrix or kernel, of floating values or of 8-bit codes, of a size at which copies count.
bool is_large_weight(const at::Tensor& tensor);

// Stands for `derive(source)`, which has that dtype, and the shape and dense strides of `source`. The source may be
// deferred itself. Two derivations of one source are equal if their names are.
at::Tensor deferred(const at::Tensor& source, c10::ScalarType dtype, const std::string& name, TensorMap derive);

bool is_deferred(const at::Tensor& tensor);

// With its values. Any other tensor is returned as it is.
at::Tensor materialized(const at::Tensor& tensor);

// The tensor with values that it is derived from, or else itself.
at::Tensor origin_of(const at::Tensor& tensor);

// Equal for tensors with the same elements in the same memory, and for equal derivations of those.
std::string identity_of_weight(const at::Tensor& weight);

// For libtorch's interpreter: a copy that computes each such weight just before it is used, or the graph itself if it
// has none.
std::shared_ptr<Graph> computing_deferred_weights(const std::shared_ptr<Graph>& graph);

}  // namespace mpsrun
