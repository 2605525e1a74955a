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

struct Entity {
  std::string label;
  double score = 0;
  int64_t start = 0;  // In code points of the text.
  int64_t end = 0;
  std::string text{};
};

struct PictureSize {
  int64_t height = 0;
  int64_t width = 0;
};

// The values that a depth map's picture shows as black and as white.
struct DepthRange {
  double min = 0;
  double max = 0;
};

// A line of subtitles.
struct Cue {
  double start = 0;  // In seconds.
  double end = 0;
  std::string text;
};

struct TaskAnswer {
  std::optional<std::string> text{};
  std::optional<std::vector<int64_t>> token_ids{};
  std::optional<std::vector<Cue>> cues{};
  std::optional<std::string> language{};
  std::optional<std::vector<Detection>> detections{};
  std::optional<std::vector<Segment>> segments{};
  std::optional<std::vector<Entity>> entities{};
  std::optional<std::vector<std::string>>
      labels{};                    // The likeliest of each row. A report has them as an output's `top`.
  std::optional<double> score{};   // Of a question's answer, or of a reranker.
  std::optional<int64_t> start{};  // Of a question's answer, in code points of the passage.
  std::optional<int64_t> end{};
  std::optional<PictureSize> picture{};
  std::optional<DepthRange> depth{};
};

// What a generated answer or a transcript has gained. Its text may lag behind its tokens.
struct AnswerPiece {
  std::string text{};
  std::vector<int64_t> token_ids{};
  std::vector<Cue> cues{};
  double seconds_done = 0;
  double recording_seconds = 0;  // 0 unless it is of a transcript.

  bool is_of_transcript() const { return recording_seconds > 0; }

  void append(const AnswerPiece& next) {
    text += next.text;
    token_ids.insert(token_ids.end(), next.token_ids.begin(), next.token_ids.end());
    cues.insert(cues.end(), next.cues.begin(), next.cues.end());
    seconds_done = next.seconds_done;
    recording_seconds = next.recording_seconds;
  }

  TaskAnswer as_answer() const {
    TaskAnswer answer{.text = text};
    if (!token_ids.empty() || !is_of_transcript()) answer.token_ids = token_ids;
    if (is_of_transcript()) answer.cues = cues;
    return answer;
  }
};

// How a generated answer came about.
struct Generation {
  int64_t prompt_tokens = 0;
  int64_t new_tokens = 0;
  std::string finish_reason{};  // "stop" or "length"; empty if it did not finish.
  std::string ended_by{};       // "end_token", "stop_text", "max_new_tokens", "context" or "recording".
  int64_t checked_tokens = 0;
  std::optional<double> first_token_ms{};
  std::optional<double> tokens_per_second{};
  std::optional<double> compile_ms{};
  std::optional<int64_t> peak_device_bytes{};  // Where MLX computes.
  std::optional<double> cpu_first_token_ms{};
  std::optional<double> cpu_tokens_per_second{};
  std::optional<std::vector<int64_t>> prompt_ids{};
  std::optional<double> recording_seconds{};
  std::optional<double> transcription_ms{};  // Without checks and compiling.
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

// Of two transcripts.
struct WordErrors {
  int64_t errors = 0;  // The words that the second has changed, left out or added.
  int64_t words = 0;   // Of the first.
};

struct ComparedModel {
  std::string path;
  std::string flags{};
  std::string device{};
  std::string engine{};
  int64_t file_bytes = 0;
  std::optional<double> median_ms{};  // None on an emulated device.
  std::optional<double> perplexity{};
  std::optional<double> accuracy{};
};

struct ModelComparison {
  std::vector<ComparedModel> models{};
  std::vector<OutputAgreement> outputs{};
  std::optional<Ratio> speedup{};         // Of the second over the first.
  std::optional<double> kl_divergence{};  // Of the second from the first, in nats for a token.
  std::optional<WordErrors> word_errors{};
  std::optional<double> word_error_rate{};
  std::optional<int64_t> labelled_items{};
};

}  // namespace mpsrun
