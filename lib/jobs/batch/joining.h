// Many items as one call, and one item as many calls.
#pragma once

#include <span>

#include "jobs/batch/work.h"

namespace mpsrun {

enum class Joining : uint8_t {
  Concatenate,   // Items have a batch dimension.
  NewDimension,  // They get one.
};

// The items have one form.
Stack join_inputs(std::span<const Work> items, Joining joining);

// Throws if an output has no share for each item.
std::vector<Leaves> split_outputs(const Leaves& outputs, size_t count, Joining joining);

// The calls for an item: itself, or its own tensors in pieces along their last dimension, with zeros after the end.
// Throws BadInput.
std::vector<Stack> pieces_of(const Work& work, std::optional<int64_t> length);

// The outputs of such pieces, along a new first dimension. Throws BadInput.
Leaves stack_outputs(const std::vector<Leaves>& pieces);

}  // namespace mpsrun
