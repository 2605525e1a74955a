// Follows the elements of a tensor through operators that only move them, by running those on their positions.
#pragma once

#include "graph/plan/rewriting.h"

namespace mpsrun {

// It copies, picks or negates the elements of its first operand, and its other operands are constants.
bool moves_elements(const Node* node);

struct Movement {
  at::Tensor positions;  // For each element of the result, its position in the source: from 1, and negative if negated.
  int copies = 0;        // The kernels that it takes.
};

// Nothing if the result is no such function of the source alone, or too large to follow quickly.
std::optional<Movement> follow_elements(Value* source, Value* result);

// What `positions` is for a tensor that has not moved.
at::Tensor positions_in(const Sizes& sizes);

}  // namespace mpsrun
