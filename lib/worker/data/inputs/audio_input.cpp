#include "base/error.h"
#include "base/text.h"
#include "base/wording.h"
#include "data/formats/raw.h"
#include "data/inputs/media.h"

namespace mpsrun {

PreparedMedia prepare_audio(Audio audio, const AudioOptions& options, const TensorHint& hint) {
  const int64_t channels = audio.samples.size(0);
  std::string steps = concat(count_of(channels, "channel"), " at ", audio.rate, " Hz");
  const std::vector<int64_t> shape = hint.likeliest_shape();
  // Without a dimension for them, a speech model would take each channel for a recording of its own.
  const bool wants_mono = hint.feeds_transcriber && (shape.size() != 3 || shape[1] == 1);
  if (const int64_t wanted = options.channels.value_or(wants_mono ? 1 : channels); wanted != channels) {
    if (wanted != 1 && channels != 1)
      throw Error(ExitCode::BadInput, concat(channels, " channels cannot be mixed to ", wanted),
                  "--channels 1 takes their mean.");
    byte_count({wanted, audio.samples.size(1)}, at::kFloat);
    audio.samples = wanted == 1 ? audio.samples.mean(0, true) : audio.samples.repeat({wanted, 1});
    steps += wanted == 1 ? ", mixed to 1 channel" : concat(", repeated to ", wanted, " channels");
  }
  if (const int64_t wanted = options.sample_rate.value_or(audio.rate); wanted != audio.rate) {
    audio = resampled(audio, wanted);
    steps += concat(", resampled to ", wanted, " Hz");
  }
  at::Tensor samples = audio.samples;
  const size_t rank = shape.size();
  if (rank == 1 && samples.size(0) == 1) samples = samples.squeeze(0);
  if (rank == 3) samples = samples.unsqueeze(0);
  if (hint.dtype && c10::isFloatingType(*hint.dtype)) samples = samples.to(*hint.dtype);
  return {samples, steps, false, audio.rate};
}

at::Tensor resampled_input(const at::Tensor& samples, int64_t from, int64_t to) {
  const int64_t channels = samples.dim() == 1 ? 1 : samples.size(-2);
  const at::Tensor rows = resampled({samples.reshape({channels, samples.size(-1)}).to(at::kFloat), from}, to).samples;
  std::vector<int64_t> shape = samples.sizes().vec();
  shape.back() = rows.size(1);
  return rows.reshape(shape).to(samples.scalar_type());
}

}  // namespace mpsrun
