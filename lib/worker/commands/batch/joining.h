// Many items as one call, and one item as many calls.
#pragma once

#include <span>

#include "commands/batch/bound_item.h"

namespace mpsrun {

enum class Joining : uint8_t {
  Concatenate,   // Items have a batch dimension.
  NewDimension,  // They get one.
};

// The items have one signature.
Stack join_inputs(std::span<const BoundItem> items, Joining joining);

// What `count` such items are when they are concatenated. Its tensors have no values.
Stack joined_shapes(const BoundItem& item, int64_t count);

// The calls for an item: itself, or its own tensors in pieces along their last dimension, with zeros after the end.
// Throws BadInput.
std::vector<Stack> pieces_of(const BoundItem& item, std::optional<int64_t> length);

// The outputs of such pieces, along a new first dimension. Throws BadInput.
Leaves stack_outputs(const std::vector<Leaves>& pieces);

// Such a stack as one recording, without what the zeros after the item's end gave.
at::Tensor join_pieces(const at::Tensor& stacked, const BoundItem& item, int64_t length);

}  // namespace mpsrun
