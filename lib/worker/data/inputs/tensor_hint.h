// What a model tells about one of its input tensors.
#pragma once

#include <c10/core/ScalarType.h>

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "data/inputs/text_role.h"

namespace mpsrun {

// The operator that an input reaches with its dtype unchanged.
struct RequiredDtype {
  c10::ScalarType dtype = c10::ScalarType::Float;
  std::string op;
  std::string where;
};

// A transcriber takes a recording in windows of at most 30 seconds.
struct WindowLimit {
  std::optional<int64_t> samples{};  // In place of that, from --chunk.
  int64_t least_samples = 0;         // That an export takes,
  int64_t most_samples = INT64_MAX;  // and the most.

  bool is_fixed() const { return least_samples == most_samples; }
};

struct TensorHint {
  std::optional<c10::ScalarType> dtype;
  std::optional<RequiredDtype> required;
  std::optional<int64_t> embedding_rows;
  std::vector<std::vector<int64_t>> shapes;  // Likeliest first.
  std::string shape_reason;
  std::vector<int64_t> traced_shape;
  bool feeds_classifier = false;  // The model's result has no height and width.
  bool feeds_detr = false;        // It gives classes and boxes for a fixed number of queries.
  bool feeds_transcriber = false;
  std::optional<WindowLimit> windows;
  // Only for a model from picture to picture, whose photos are padded until this holds.
  std::function<bool(const std::vector<int64_t>& shape)> takes_shape;

  // What it gets if the model is given a text.
  std::optional<TextRole> role;
  c10::ScalarType role_dtype = c10::ScalarType::Long;
  int64_t first_position = 0;

  std::vector<int64_t> likeliest_shape() const {
    return traced_shape.empty() && !shapes.empty() ? shapes.front() : traced_shape;
  }
};

// By leaf name: "x", "state.0", "batch.input_ids".
using TensorHints = std::map<std::string, TensorHint>;

}  // namespace mpsrun
