#include "generation/whisper/spectrogram.h"

#include <ATen/ops/avg_pool1d.h>
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/full.h>
#include <ATen/ops/max_pool1d.h>

#include "graph/runtime/exceptions.h"

namespace mpsrun {
namespace {

// A frame reaches into its neighbours, so the program's own padding spoils a few at each end.
constexpr int64_t margin_frames = 8;

// A syllable rises over what is around it by 13 dB, which in these levels is 1.3, for a tenth of a second or more. Hum
// and hiss do not, and neither does the step from one to the other.
constexpr double least_rise = 1.3;
constexpr int64_t fewest_loud_frames = 10;
constexpr int64_t frames_smoothed = 5;
constexpr int64_t frames_around = 50;

std::optional<int64_t> first_syllable_in(const at::Tensor& levels) {
  if (levels.numel() < fewest_loud_frames) return std::nullopt;
  const auto highest_around = [](const at::Tensor& row) {
    return at::max_pool1d(row, 2 * frames_around + 1, 1, frames_around);
  };
  const at::Tensor smooth = at::avg_pool1d(levels.unsqueeze(0), frames_smoothed, 1);
  const at::Tensor background = highest_around(highest_around(smooth.neg()).neg());
  const at::Tensor loud = smooth.sub(background).gt(least_rise).flatten().nonzero();
  return loud.numel() < fewest_loud_frames ? std::nullopt : std::optional(loud[0].item<int64_t>());
}

}  // namespace

Spectrogram::Spectrogram(const LanguageModel& model, Recording recording)
    : program_(model.features()),
      settings_(model.speech()),
      recording_(std::move(recording)),
      samples_(std::max(recording_.length(), settings_.frames_per_window * settings_.samples_per_frame)),
      frames_(samples_ / settings_.samples_per_frame) {
  float loudest = -HUGE_VALF;
  for (int64_t first = 0; first < frames_; first += settings_.frames_per_window)
    loudest = std::max(loudest, compute(first).second.max().item<float>());
  loudest_ = loudest;
}

std::pair<at::Tensor, at::Tensor> Spectrogram::compute(int64_t first_frame) const {
  const int64_t count = std::min(settings_.frames_per_window, frames_ - first_frame);
  const int64_t before = std::min(first_frame, margin_frames);
  const int64_t start = (first_frame - before) * settings_.samples_per_frame;
  const int64_t end = std::min(samples_, (first_frame + count + margin_frames) * settings_.samples_per_frame);
  const Stack arguments{recording_.read(start, end - start).unsqueeze(0), at::full({}, loudest_, at::kFloat)};
  try {
    const Leaves outputs = program_.call(program_.module(), arguments, program_.source().executor());
    return {outputs.at(0).value.toTensor().narrow(-1, before, count),
            outputs.at(1).value.toTensor().flatten().narrow(0, before, count)};
  } catch (const Error&) {
    throw;
  } catch (const std::exception& error) {
    throw Error(ExitCode::FailsOnCpu, explain_exception(error));
  }
}

Spectrogram::Window Spectrogram::window_at(int64_t first_frame) const {
  const auto [features, levels] = compute(first_frame);
  const int64_t recorded = recording_.length() / settings_.samples_per_frame - first_frame;
  const at::Tensor heard = levels.slice(0, 0, std::max<int64_t>(recorded, 0));
  return {at::constant_pad_nd(features, {0, settings_.frames_per_window - features.size(-1)}).contiguous(),
          first_syllable_in(heard)};
}

}  // namespace mpsrun
