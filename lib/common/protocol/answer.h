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
  std::optional<std::vector<int64_t>> token_ids{};
  std::optional<std::vector<Detection>> detections{};
  std::optional<std::vector<Segment>> segments{};
};

// What a generated answer has gained. Its text may lag behind its tokens.
struct AnswerPiece {
  std::string text;
  std::vector<int64_t> token_ids;
};

// How a generated answer came about.
struct Generation {
  int64_t prompt_tokens = 0;
  int64_t new_tokens = 0;
  std::string finish_reason{};  // "stop" or "length"; empty if it did not finish.
  std::string ended_by{};       // "end_token", "stop_text", "max_new_tokens" or "context".
  int64_t checked_tokens = 0;
  std::optional<double> first_token_ms{};
  std::optional<double> tokens_per_second{};
  std::optional<double> compile_ms{};
  std::optional<int64_t> peak_device_bytes{};  // Where MLX computes.
  std::optional<double> cpu_first_token_ms{};
  std::optional<double> cpu_tokens_per_second{};
  std::optional<std::vector<int64_t>> prompt_ids{};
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

// Of two language models, over the positions of one text or many. All are in nats.
struct PredictionSums {
  double kl_divergence = 0;
  double first_loss = 0;
  double second_loss = 0;
  int64_t predicted_tokens = 0;  // A text's last position has none.
};

struct ComparedModel {
  std::string path;
  std::string flags{};
  std::string device{};
  std::string engine{};
  int64_t file_bytes = 0;
  std::optional<double> median_ms{};  // None on an emulated device.
  std::optional<double> perplexity{};
};

struct ModelComparison {
  std::vector<ComparedModel> models{};
  std::vector<OutputAgreement> outputs{};
  std::optional<Ratio> speedup{};         // Of the second over the first.
  std::optional<double> kl_divergence{};  // Of the second from the first, in nats for a token.
};

}  // namespace mpsrun
