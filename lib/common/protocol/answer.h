// What a model's outputs mean for its task, and what `compare` finds.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "protocol/speed.h"

namespace mpsrun {

struct Detection {
  std::string label;
  int64_t index = 0;
  double score = 0;
  std::vector<int64_t> box;  // Left, top, right and bottom, in pixels of the upright photo.
};

struct Segment {
  std::string label;
  int64_t index = 0;
  double share = 0;  // Of the pixels.
};

struct TaskAnswer {
  std::optional<std::string> text{};
  std::optional<std::vector<Detection>> detections{};
  std::optional<std::vector<Segment>> segments{};
};

// One output of two models, over one item or many.
struct OutputAgreement {
  std::string name;
  double max_abs_error = 0;
  double min_cosine = 1;
  int64_t rows = 0;  // Those that have a top class.
  int64_t rows_agreeing = 0;
  std::optional<double> top_agreement{};
  std::string worst_item{};  // The one with the largest error.
};

struct ComparedModel {
  std::string path;
  std::string flags{};
  std::string device{};
  std::string engine{};
  int64_t file_bytes = 0;
  std::optional<double> median_ms{};  // None on an emulated device.
};

struct ModelComparison {
  std::vector<ComparedModel> models{};
  std::vector<OutputAgreement> outputs{};
  std::optional<Ratio> speedup{};  // Of the second over the first.
};

}  // namespace mpsrun
