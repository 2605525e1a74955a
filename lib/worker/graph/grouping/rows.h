// Where each item's values lie in a tensor of a group.
#pragma once

#include <ATen/core/Tensor.h>

#include <optional>

namespace mpsrun {

// One tensor of the model, as it is for one item alone and for a whole group.
struct TensorPair {
  at::Tensor alone;
  at::Tensor grouped;
};

// Along `dim`, the items take turns, `run` entries at a time. Attention's (batch * heads) has a run of `heads`, and
// its (length * batch) a run of 1. If an item alone lacks the dimension, it is the first.
struct Rows {
  int64_t dim = 0;
  int64_t run = 1;
};

inline bool has_new_dimension(const TensorPair& pair) { return pair.grouped.dim() > pair.alone.dim(); }

// The one dimension that is `count` times as large in the group, if the shapes differ in nothing else.
std::optional<int64_t> grown_dimension(const TensorPair& pair, int64_t count);

// The group's tensor with the items along a dimension of their own, which is `rows.dim + 1`.
at::Tensor by_item(const at::Tensor& grouped, Rows rows, int64_t count);

// For tensors that no item's values went into: whether the group has what an item has, or has it once for each item.
bool is_shared(const TensorPair& pair);
bool is_repeated(const TensorPair& pair, Rows rows, int64_t count);

}  // namespace mpsrun
