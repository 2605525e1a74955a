#include "data/formats/recording.h"

#include <ATen/ops/zeros.h>
#include <soxr.h>

#include <span>

#include "base/text.h"
#include "base/unnamed_file.h"
#include "base/wording.h"
#include "data/formats/raw.h"

namespace mpsrun {

Recording::Recording(const Descriptor& file, std::optional<int64_t> rate) : samples_(make_unnamed_file()) {
  SoundStream stream(file, rate);
  rate_ = rate.value_or(stream.rate());
  steps_ = concat(count_of(stream.channels(), "channel"), " at ", stream.rate(), " Hz",
                  stream.is_from_ffmpeg() ? " from ffmpeg" : "", stream.channels() > 1 ? ", mixed to 1 channel" : "",
                  rate_ == stream.rate() ? "" : concat(", resampled to ", rate_, " Hz"));
  if (rate_ == stream.rate()) {
    for (at::Tensor block; (block = stream.next()).size(0) > 0;) append(block.mean(1));
  } else {
    append_resampled(stream);
  }
  if (length_ == 0) throw Error(ExitCode::BadInput, "it holds no sound");
}

void Recording::append(const at::Tensor& samples) {
  if (!samples.isfinite().all().item<bool>()) throw unreadable_audio("a sample is NaN or infinite");
  byte_count({length_ += samples.numel()}, at::kFloat);
  append_to_unnamed_file(samples_, {static_cast<const char*>(samples.const_data_ptr()), samples.nbytes()});
}

void Recording::append_resampled(SoundStream& stream) {
  const auto require_success = [](soxr_error_t failure) {
    if (failure != nullptr) throw Error(ExitCode::BadInput, concat("it cannot be resampled: ", failure));
  };
  const soxr_quality_spec_t quality = soxr_quality_spec(SOXR_HQ, 0);
  soxr_error_t failure = nullptr;
  const std::unique_ptr<soxr, void (*)(soxr_t)> resampler(
      soxr_create(static_cast<double>(stream.rate()), static_cast<double>(rate_), 1, &failure, nullptr, &quality,
                  nullptr),
      soxr_delete);
  require_success(failure);
  const at::Tensor made = at::zeros({16384});
  for (bool has_ended = false; !has_ended;) {
    const at::Tensor block = stream.next().mean(1);
    std::span rest(block.const_data_ptr<float>(), block.numel());
    has_ended = rest.empty();
    // No input tells it to give what it has held back.
    for (size_t count = 1; has_ended ? count > 0 : !rest.empty();) {
      size_t taken = 0;
      require_success(soxr_process(resampler.get(), has_ended ? nullptr : rest.data(), rest.size(), &taken,
                                   made.data_ptr(), made.numel(), &count));
      rest = rest.subspan(taken);
      append(made.narrow(0, 0, static_cast<int64_t>(count)));
    }
  }
}

at::Tensor Recording::read(int64_t start, int64_t count) const {
  constexpr int64_t sample_bytes = sizeof(float);
  at::Tensor samples = at::zeros({count});
  const int64_t bytes = std::clamp<int64_t>(length_ - start, 0, count) * sample_bytes;
  if (pread(samples_.number(), samples.data_ptr(), bytes, start * sample_bytes) != bytes)
    throw Error(ExitCode::InternalFault, "the temporary file of a recording cannot be read");
  return samples;
}

}  // namespace mpsrun
