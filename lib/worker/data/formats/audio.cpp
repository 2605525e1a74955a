#include "data/formats/audio.h"

#include <ATen/ops/zeros.h>
#include <sndfile.h>
#include <soxr.h>

#include <mutex>

#include "base/file.h"
#include "base/text.h"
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

Error unreadable(const std::string& cause) {
  return {ExitCode::BadInput, concat("its audio cannot be read (", cause, ')'), copy_again_hint};
}

Sound open_sound(Memory& memory, int mode, SF_INFO& info) {
  static SF_VIRTUAL_IO access{[](void* user) { return Memory::of(user).size(); }, seek, read_bytes, write_bytes,
                              [](void* user) { return Memory::of(user).position; }};
  // The cause of a failed open is in a global.
  static std::mutex opening;
  const std::scoped_lock lock(opening);
  Sound sound(sf_open_virtual(&access, mode, &info, &memory), sf_close);
  if (!sound) throw unreadable(sf_strerror(nullptr));
  return sound;
}

// libsndfile plays what there is of a WAV file. One that was recorded to a pipe claims about 2 or 4 GB.
bool is_cut_wav(std::string_view bytes) {
  constexpr uint64_t unknown_length = 0x7FFF0000;
  const uint64_t claimed = little_endian(bytes.substr(4, 4));
  return bytes.starts_with("RIFF") && claimed > bytes.size() && claimed < unknown_length;
}

// An MP3 file without a tag starts with its first frame: 11 set bits, the version, layer III, and the two rates.
bool starts_like_mp3_frame(std::string_view bytes) {
  const auto byte = [&](size_t index) { return static_cast<unsigned char>(bytes[index]); };
  const bool has_reserved_field = (byte(1) & 0x18U) == 0x08 || (byte(2) & 0xF0U) == 0xF0 || (byte(2) & 0x0CU) == 0x0C;
  return byte(0) == 0xFF && (byte(1) & 0xE6U) == 0xE2 && !has_reserved_field;
}

// Its first chunk names the codec.
bool is_compressed_caf(std::string_view bytes) {
  constexpr size_t codec_offset = 28;
  return bytes.starts_with("caff") && bytes.size() > codec_offset + 4 &&
         !contains("lpcm alac ulaw alaw", bytes.substr(codec_offset, 4));
}

}  // namespace

bool starts_like_audio(std::string_view bytes) {
  if (bytes.size() < 12) return false;
  return bytes.substr(8, 4) == "WAVE" || bytes.substr(8, 3) == "AIF" || bytes.starts_with("fLaC") ||
         bytes.starts_with("OggS") || (bytes.starts_with("ID3") && bytes[3] < '\5') || starts_like_mp3_frame(bytes) ||
         bytes.starts_with(std::string_view("caff\0", 5)) || bytes.starts_with(std::string_view(".snd\0", 5));
}

Audio decode_audio(std::string_view bytes) {
  if (is_cut_wav(bytes)) throw unreadable("it is cut short");
  if (is_compressed_caf(bytes))
    throw Error(ExitCode::BadInput, "it is a CAF file with audio that only a Mac decodes", convert_audio_hint);
  Memory memory{std::string(bytes)};
  SF_INFO info{};
  const Sound sound = open_sound(memory, SFM_READ, info);
  // In blocks, since the length in the header may be unknown or wrong.
  constexpr sf_count_t block = 16384;
  std::vector<float> samples;
  sf_count_t frames = 0;
  for (sf_count_t count = block; count == block; frames += count) {
    byte_count({frames, info.channels}, at::kFloat);
    samples.resize((frames + block) * info.channels);
    count = sf_readf_float(sound.get(), samples.data() + frames * info.channels, block);
    if (sf_error(sound.get()) != 0) throw unreadable(sf_strerror(sound.get()));
  }
  if ((info.format & SF_FORMAT_TYPEMASK) == SF_FORMAT_FLAC && info.frames != SF_COUNT_MAX && frames < info.frames)
    throw unreadable("it is cut short");
  const at::Tensor interleaved = at::zeros({frames, info.channels});
  std::copy_n(samples.begin(), interleaved.numel(), interleaved.mutable_data_ptr<float>());
  return {interleaved.t().contiguous(), info.samplerate};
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
  Sound sound = open_sound(memory, SFM_WRITE, info);
  sf_command(sound.get(), SFC_SET_ADD_PEAK_CHUNK, nullptr, SF_FALSE);  // It would hold the time of day.
  sf_writef_float(sound.get(), interleaved.const_data_ptr<float>(), interleaved.size(0));
  sound.reset();
  return std::move(memory.bytes);
}

}  // namespace mpsrun
