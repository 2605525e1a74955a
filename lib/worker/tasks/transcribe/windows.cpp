#include "tasks/transcribe/windows.h"

#include <ATen/ops/cat.h>

#include <bit>

#include "base/text.h"
#include "data/formats/recording.h"

namespace mpsrun {
namespace {

constexpr int64_t strides_in_window = 6;

// A model's convolutions lose or add a few frames at the ends. Of the lengths that fit, it takes the roundest.
int64_t inferred_frame_length(int64_t samples, int64_t frames) {
  const auto roundness = [](int64_t length) { return std::countr_zero(static_cast<uint64_t>(length)); };
  int64_t best = std::max<int64_t>(1, (samples + frames / 2) / frames);
  for (int64_t length = samples / (frames + 2) + 1; length * std::max<int64_t>(frames - 1, 1) <= samples; ++length) {
    if (roundness(length) > roundness(best)) best = length;
  }
  return best;
}

Leaf scores_in(const Leaves& outputs, size_t token_count) {
  const std::optional<Leaf> scores = scores_of_frames(outputs, token_count, 1);
  if (!scores || scores->value.toTensor().numel() == 0)
    throw Error(ExitCode::BadInput, "no output has a score for each of the labels in each frame");
  if (scores->value.toTensor().isnan().any().item<bool>())
    throw Error(ExitCode::BadInput, "the outputs hold NaN, so they give no answer",
                "If --dtype is the cause, add --repair.");
  return *scores;
}

at::Tensor as_rows(const Leaf& scores) { return scores.value.toTensor().flatten(0, -2); }

// In the form of the first window's.
Leaf joined(const Leaf& first, const std::vector<at::Tensor>& kept, int64_t frames) {
  const at::Tensor& like = first.value.toTensor();
  std::vector<int64_t> shape(like.dim(), 1);
  shape[std::max_element(like.sizes().begin(), like.sizes().end() - 1) - like.sizes().begin()] = frames;
  shape.back() = like.size(-1);
  return {first.name, kept.empty() ? like.new_zeros({}).expand(shape) : at::cat(kept).view(shape)};
}

}  // namespace

WindowedAnswer transcribe_in_windows(const WindowedCall& windows, const std::vector<std::string>& tokens,
                                     const ModelTask& task) {
  const auto& [sound, window, is_fixed] = windows.recording;
  const Leaf first = scores_in(windows.first_outputs, tokens.size());
  at::Tensor rows = as_rows(first);
  const int64_t frame = task.samples_per_frame.value_or(inferred_frame_length(window, rows.size(0)));
  const int64_t stride = window / frame / strides_in_window;
  const int64_t kept_end = window / frame - stride;
  if (stride == 0 || rows.size(0) < kept_end)
    throw Error(ExitCode::BadInput, concat("windows of ", window, " samples give too few frames to overlap"));

  const double frame_seconds = static_cast<double>(frame) / static_cast<double>(sound->rate());
  Transcript transcript(tokens, task.spelling, frame_seconds);
  std::vector<at::Tensor> kept;
  int64_t done = 0;  // In frames, as `start` is.
  for (int64_t start = 0;;) {
    const bool is_last = start * frame + window >= sound->length();
    const at::Tensor own = rows.slice(0, done - start, is_last ? rows.size(0) : kept_end);
    done += own.size(0);
    transcript.add(own);
    if (windows.keeps_scores) kept.push_back(own);
    AnswerPiece piece = transcript.take(is_last);
    piece.recording_seconds = sound->seconds();
    piece.seconds_done = is_last ? sound->seconds() : static_cast<double>(done) * frame_seconds;
    if (windows.take_piece) windows.take_piece(piece);
    if (is_last) return {transcript.answer(), {joined(first, kept, done)}};

    start = done - stride;
    // A window of a fixed size moves back in place of being padded.
    if (is_fixed) start = std::min(start, (sound->length() - window + frame - 1) / frame);
    std::vector<int64_t> shape = windows.first_input.sizes().vec();
    if (!is_fixed) shape.back() = std::min(window, sound->length() - start * frame);
    const at::Tensor samples = sound->read(start * frame, shape.back()).view(shape).to(windows.first_input.dtype());
    rows = as_rows(scores_in(windows.call(samples), tokens.size()));
  }
}

}  // namespace mpsrun
