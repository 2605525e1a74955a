// The operators that are known to keep the rows of a group's items apart, and along which dimensions.
#pragma once

#include "graph/grouping/rows.h"
#include "graph/ir/program.h"

namespace mpsrun {

struct Operand {
  size_t argument = 0;  // The tensors of a list have the same.
  TensorPair tensors;
  std::optional<Rows> rows{};  // Nothing if no item's values went into it.
};

// An operator with its arguments in the group's run.
struct TrackedCall {
  const Node& node;
  const Stack& arguments;
  std::vector<Operand> operands;
};

// A label for each dimension of an operand, as in einsum. Slices along a label give slices of the results that do not
// depend on one another. Dimensions of several operands that have one label run in step.
using Axes = std::vector<int>;
inline constexpr int mixed_axis = -1;  // The operator sums over it, reorders it or picks from it.

struct RowRule {
  std::vector<Axes> axes;  // For each operand.
  bool broadcasts = true;  // A dimension of size 1 serves every slice.

  // An index that names each item's own row, as arange(batch) does. It needs no further check.
  std::optional<size_t> row_counter{};
};

// Nothing for an operator that is not known.
std::optional<RowRule> row_rule_for(const TrackedCall& call, int64_t count);

// If it keeps the number of elements, it also keeps their order.
bool may_only_reshape(const Node& node);

// Whether it reads the values of this argument, and not only its shape, dtype or device.
bool reads_values_of(const Node& node, size_t argument);

// It only puts values into containers or takes them out.
bool only_passes_values_on(const Node& node);

}  // namespace mpsrun
