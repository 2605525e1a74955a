// An item on its way through the worker.
#pragma once

#include "graph/runtime/paths.h"
#include "protocol/answer.h"
#include "protocol/item.h"
#include "tasks/arguments/arguments.h"

namespace mpsrun {

// For each output, the dimensions that have an entry for each token.
using TokenDimensions = std::vector<std::vector<int64_t>>;

// What a text was before it was padded.
struct Padded {
  Stack values;
  int64_t length = 0;
  std::shared_ptr<const TokenDimensions> token_dimensions;
  bool pads_left = false;

  Leaves trim(Leaves outputs) const {
    for (size_t i = 0; i < std::min(outputs.size(), token_dimensions->size()); ++i) {
      for (const int64_t dimension : (*token_dimensions)[i])
        outputs[i].value = outputs[i].value.toTensor().narrow(dimension, pads_left ? -length : 0, length);
    }
    return outputs;
  }
};

struct BoundItem {
  Item sent;  // As the supervisor sent it.
  Arguments arguments{};
  std::vector<size_t> own{};  // The parameters that the item gives; all items share the others.
  std::string signature{};    // Equal for items that can be grouped.
  std::optional<Padded> padded{};
  uint64_t seed = 0;
  std::vector<double> magnitudes{};  // For each of its own tensors: of the largest finite value that is no mask's.
  Findings warnings{};               // About this item's values, for its line.
  Leaves outputs{};
  std::optional<TaskAnswer> transcript{};  // Of a recording that has run in windows.
  Paths paths{};                           // Those that its calls took, unless it ran in a group.
  std::optional<Error> error{};
  bool checked = false;
  bool worker_has_grown = false;

  // From what its arguments gave.
  void set_outputs(Leaves leaves) { outputs = padded ? padded->trim(std::move(leaves)) : std::move(leaves); }

  void remove_padding() {
    if (padded) arguments.values = std::move(padded->values);
    padded.reset();
  }
};

}  // namespace mpsrun
