// Rotary embeddings, however they are spelled.
#pragma once

#include "graph/plan/builder.h"

namespace mpsrun {

// x * cos + rotate(x) * sin
struct Rotary {
  Value* x = nullptr;
  Value* cos = nullptr;
  Value* sin = nullptr;
  bool pairs_neighbours = false;
};

std::optional<Rotary> as_rotary(Node& sum);

Value* insert_rotation(Builder& builder, const Rotary& rotary);

}  // namespace mpsrun
