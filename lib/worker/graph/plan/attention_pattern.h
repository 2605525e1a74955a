// Finds attention that is spelled out, in the ways of tracing, exporting and decomposing.
#pragma once

#include "graph/plan/rewriting.h"

namespace mpsrun {

struct Mask {
  Value* values = nullptr;  // They are added to the scores, unless they are bools.
  Sizes score_sizes;        // Where it was applied.
  bool true_is_open = false;
};

// The operands have any batch dimensions with the same elements.
struct Attention {
  Value* queries = nullptr;
  Value* keys = nullptr;
  bool keys_are_transposed = true;
  Value* values = nullptr;
  std::vector<Mask> masks{};
  double scale = 1;
  double largest_scale = 1;      // At any step on the way.
  double least_fill = HUGE_VAL;  // The magnitude of what stands in for a masked score.
  Sizes score_sizes{};
  Node* result = nullptr;
};

std::optional<Attention> attention_around(Node* softmax);

}  // namespace mpsrun
