#include "base/error.h"
#include "base/text.h"
#include "base/wording.h"
#include "data/formats/raw.h"
#include "data/formats/recording.h"
#include "data/inputs/media.h"

namespace mpsrun {
namespace {

constexpr int64_t window_seconds = 30;

// Without a dimension for them, a speech model would take each channel for a recording of its own.
std::optional<int64_t> wanted_channels(const AudioOptions& options, const TensorHint& hint) {
  const std::vector<int64_t> shape = hint.likeliest_shape();
  const bool wants_mono = hint.feeds_transcriber && (shape.size() != 3 || shape[1] == 1);
  return !options.channels && wants_mono ? 1 : options.channels;
}

at::Tensor in_form_of(const TensorHint& hint, at::Tensor samples) {
  const size_t rank = hint.likeliest_shape().size();
  if (rank == 1 && samples.size(0) == 1) samples = samples.squeeze(0);
  if (rank == 3) samples = samples.unsqueeze(0);
  return hint.dtype && c10::isFloatingType(*hint.dtype) ? samples.to(*hint.dtype) : samples;
}

PreparedMedia first_window(const std::shared_ptr<const Recording>& sound, const WindowLimit& limit,
                           const TensorHint& hint) {
  const int64_t most = limit.most_samples;
  const int64_t window =
      limit.is_fixed() ? most : std::min(most, limit.samples.value_or(window_seconds * sound->rate()));
  const int64_t count = limit.is_fixed() ? window : std::min(window, sound->length());
  if (count == sound->length() && count < limit.least_samples)
    throw Error(ExitCode::BadInput, concat("it is too short: it has ", count_of(count, "sample"),
                                           ", and the model needs ", limit.least_samples));
  PreparedMedia media{in_form_of(hint, sound->read(0, count).unsqueeze(0)), sound->steps(), false, sound->rate()};
  if (count > sound->length()) media.steps += ", padded with silence";
  if (count >= sound->length()) return media;
  media.steps += concat(", the first window of ", format_duration(sound->seconds()));
  media.long_recording = {sound, window, limit.is_fixed()};
  return media;
}

}  // namespace

PreparedMedia prepare_audio(const Descriptor& file, const AudioOptions& options, const TensorHint& hint) {
  if (hint.windows && !options.most_samples && wanted_channels(options, hint) == 1)
    return first_window(std::make_shared<Recording>(file, options.sample_rate), *hint.windows, hint);
  Audio audio = decode_audio(file, options.sample_rate);
  const int64_t channels = audio.samples.size(0);
  std::string steps = concat(count_of(channels, "channel"), " at ", audio.rate, " Hz");
  if (const int64_t wanted = wanted_channels(options, hint).value_or(channels); wanted != channels) {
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
  if (options.most_samples && audio.samples.size(1) == 0) throw Error(ExitCode::BadInput, "it has no samples");
  const int64_t kept = std::min(audio.samples.size(1), options.most_samples.value_or(INT64_MAX));
  PreparedMedia media{in_form_of(hint, audio.samples.narrow(1, 0, kept).contiguous()), steps, false, audio.rate};
  if (kept == audio.samples.size(1)) return media;
  const auto seconds = [&](int64_t count) {
    return format_number(static_cast<double>(count) / static_cast<double>(audio.rate), 5);
  };
  media.findings = {
      {.kind = FindingKind::RecordingCut,
       .severity = Severity::Warning,
       .message = concat("the recording was cut from ", seconds(audio.samples.size(1)), " s to ", seconds(kept)),
       .hint = "The answer is for its start alone."}};
  return media;
}

at::Tensor resampled_input(const at::Tensor& samples, int64_t from, int64_t to) {
  const int64_t channels = samples.dim() == 1 ? 1 : samples.size(-2);
  const at::Tensor rows = resampled({samples.reshape({channels, samples.size(-1)}).to(at::kFloat), from}, to).samples;
  std::vector<int64_t> shape = samples.sizes().vec();
  shape.back() = rows.size(1);
  return rows.reshape(shape).to(samples.scalar_type());
}

}  // namespace mpsrun
