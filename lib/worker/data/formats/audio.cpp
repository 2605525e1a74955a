#include "data/formats/audio.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/zeros.h>
#include <fcntl.h>
#include <sndfile.h>
#include <soxr.h>

#include <mutex>

#include "base/file.h"
#include "base/text.h"
#include "base/waiting.h"
#include "data/formats/audio_framing.h"
#include "data/formats/ffmpeg.h"
#include "data/formats/raw.h"

namespace mpsrun {
namespace {

using Sound = std::unique_ptr<SNDFILE, int (*)(SNDFILE*)>;

struct Memory {
  std::string bytes;
  sf_count_t position = 0;

  sf_count_t size() const { return static_cast<sf_count_t>(bytes.size()); }
  static Memory& of(void* user) { return *static_cast<Memory*>(user); }
};

sf_count_t seek(sf_count_t offset, int from, void* user) {
  Memory& memory = Memory::of(user);
  if (from != SEEK_SET) offset += from == SEEK_END ? memory.size() : memory.position;
  return memory.position = std::max<sf_count_t>(offset, 0);
}

sf_count_t read_bytes(void* to, sf_count_t count, void* user) {
  Memory& memory = Memory::of(user);
  const auto copied = static_cast<sf_count_t>(
      memory.bytes.copy(static_cast<char*>(to), count, std::min(memory.position, memory.size())));
  memory.position += copied;
  return copied;
}

sf_count_t write_bytes(const void* from, sf_count_t count, void* user) {
  Memory& memory = Memory::of(user);
  memory.bytes.resize(std::max(memory.size(), memory.position + count));
  std::memcpy(memory.bytes.data() + memory.position, from, count);
  memory.position += count;
  return count;
}

Sound opened(const std::function<SNDFILE*()>& open) {
  // The cause of a failure is in a global.
  static std::mutex opening;
  const std::scoped_lock lock(opening);
  Sound sound(open(), sf_close);
  if (!sound) throw unreadable_audio(sf_strerror(nullptr));
  return sound;
}

// libsndfile plays what there is of a WAV file. One that was recorded to a pipe claims about 2 or 4 GB.
bool is_cut_wav(std::string_view start, uint64_t size) {
  constexpr uint64_t unknown_length = 0x7FFF0000;
  const uint64_t claimed = start.starts_with("RIFF") ? little_endian(start.substr(4, 4)) : 0;
  return claimed > size && claimed < unknown_length;
}

// An MP3 file without a tag starts with its first frame: 11 set bits, the version, layer III, and the two rates.
bool starts_like_mp3_frame(std::string_view bytes) {
  const auto byte = [&](size_t index) { return static_cast<unsigned char>(bytes[index]); };
  const bool has_reserved_field = (byte(1) & 0x18U) == 0x08 || (byte(2) & 0xF0U) == 0xF0 || (byte(2) & 0x0CU) == 0x0C;
  return byte(0) == 0xFF && (byte(1) & 0xE6U) == 0xE2 && !has_reserved_field;
}

bool starts_like_mp3(std::string_view bytes) {
  return bytes.size() > 3 && ((bytes.starts_with("ID3") && bytes[3] < '\5') || starts_like_mp3_frame(bytes));
}

}  // namespace

bool starts_like_audio(std::string_view bytes) {
  if (bytes.size() < 12) return false;
  return bytes.substr(8, 4) == "WAVE" || bytes.substr(8, 3) == "AIF" || bytes.starts_with("fLaC") ||
         bytes.starts_with("OggS") || starts_like_mp3(bytes) || bytes.starts_with(std::string_view("caff\0", 5)) ||
         bytes.starts_with(std::string_view(".snd\0", 5)) || ffmpeg_format_of(bytes).has_value();
}

Error unreadable_audio(const std::string& cause) {
  return {ExitCode::BadInput, concat("its audio cannot be read (", cause, ')'), copy_again_hint};
}

SoundStream::SoundStream(const Descriptor& file, std::optional<int64_t> wanted_rate) {
  const std::string start = file.read_at(0, 64);
  if (is_cut_wav(start, lseek(file.number(), 0, SEEK_END))) throw unreadable_audio("it is cut short");
  SF_INFO info{};
  const auto open = [&](const Descriptor& source) {
    info = {};
    sound_ = opened([&] { return sf_open_fd(fcntl(source.number(), F_DUPFD_CLOEXEC, 0), SFM_READ, &info, SF_TRUE); });
  };
  std::optional<std::string> format = ffmpeg_format_of(start);
  if (start.starts_with("OggS") && is_chained_ogg(file)) format = "ogg";
  if (!format) {
    const int64_t least_frames = starts_like_mp3(start) ? least_samples_of_mp3(file) : 0;
    lseek(file.number(), 0, SEEK_SET);
    open(file);
    // It would stop at its estimate of the length, or at the end of the first of two joined files.
    if (info.frames < least_frames) format = "mp3";
  }
  if (format) {
    lseek(file.number(), 0, SEEK_SET);
    ffmpeg_ = std::make_unique<Ffmpeg>(file, *format, wanted_rate);
    wait_for_input({ffmpeg_->output().number()}, HUGE_VAL);
    try {
      open(ffmpeg_->output());
    } catch (const Error&) {
      ffmpeg_->finish();
      throw;
    }
  }
  rate_ = info.samplerate;
  channels_ = info.channels;
  if ((info.format & SF_FORMAT_TYPEMASK) == SF_FORMAT_FLAC && info.frames != SF_COUNT_MAX) frames_owed_ = info.frames;
}

SoundStream::~SoundStream() = default;

at::Tensor SoundStream::next() {
  constexpr int64_t block_frames = 16384;
  auto* sound = static_cast<SNDFILE*>(sound_.get());
  const at::Tensor block = at::zeros({block_frames, channels_});
  const int64_t count = sf_readf_float(sound, block.mutable_data_ptr<float>(), block_frames);
  if (sf_error(sound) != 0) throw unreadable_audio(sf_strerror(sound));
  frames_owed_ -= count;
  if (count == 0 && frames_owed_ > 0) throw unreadable_audio("it is cut short");
  if (count == 0 && ffmpeg_) ffmpeg_->finish();
  return block.narrow(0, 0, count);
}

Audio decode_audio(const Descriptor& file, std::optional<int64_t> wanted_rate) {
  SoundStream stream(file, wanted_rate);
  std::vector<at::Tensor> blocks{stream.next()};
  for (int64_t frames = 0; blocks.back().size(0) > 0; blocks.push_back(stream.next()))
    byte_count({frames += blocks.back().size(0), stream.channels()}, at::kFloat);
  return {at::cat(blocks).t().contiguous(), stream.rate()};
}

Audio resampled(const Audio& audio, int64_t rate) {
  const at::Tensor from = audio.samples.t().contiguous();
  const std::vector<int64_t> shape{(from.size(0) * rate + audio.rate / 2) / audio.rate, from.size(1)};
  byte_count(shape, at::kFloat);
  const at::Tensor to = at::zeros(shape);
  if (to.numel() > 0) {
    const soxr_quality_spec_t quality = soxr_quality_spec(SOXR_HQ, 0);
    const char* failure =
        soxr_oneshot(static_cast<double>(audio.rate), static_cast<double>(rate), from.size(1), from.const_data_ptr(),
                     from.size(0), nullptr, to.data_ptr(), to.size(0), nullptr, nullptr, &quality, nullptr);
    if (failure != nullptr) throw Error(ExitCode::BadInput, concat("it cannot be resampled: ", failure));
  }
  return {to.t().contiguous(), rate};
}

std::string encode_wav(const Audio& audio) {
  const at::Tensor interleaved = audio.samples.t().contiguous();
  Memory memory;
  SF_INFO info{
      0, static_cast<int>(audio.rate), static_cast<int>(interleaved.size(1)), SF_FORMAT_WAV | SF_FORMAT_FLOAT, 0, 0};
  SF_VIRTUAL_IO access{[](void* user) { return Memory::of(user).size(); }, seek, read_bytes, write_bytes,
                       [](void* user) { return Memory::of(user).position; }};
  Sound sound = opened([&] { return sf_open_virtual(&access, SFM_WRITE, &info, &memory); });
  sf_command(sound.get(), SFC_SET_ADD_PEAK_CHUNK, nullptr, SF_FALSE);  // It would hold the time of day.
  sf_writef_float(sound.get(), interleaved.const_data_ptr<float>(), interleaved.size(0));
  sound.reset();
  return std::move(memory.bytes);
}

}  // namespace mpsrun
