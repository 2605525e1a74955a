#include "data/formats/audio_framing.h"

#include <array>
#include <map>
#include <optional>
#include <string>

#include "base/file.h"
#include "data/formats/audio.h"

namespace mpsrun {
namespace {

unsigned byte_at(std::string_view bytes, size_t index) { return static_cast<unsigned char>(bytes[index]); }

uint64_t big_endian(std::string_view bytes, unsigned bits = 8) {
  uint64_t number = 0;
  for (size_t i = 0; i < bytes.size(); ++i) number = number << bits | byte_at(bytes, i);
  return number;
}

struct Mp3Frame {
  int64_t bytes = 0;
  int64_t samples = 0;
};

// Of layer III, with a stated bit rate.
std::optional<Mp3Frame> mp3_frame(std::string_view header) {
  constexpr std::array<int64_t, 15> kilobits{0, 32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320};
  constexpr std::array<int64_t, 15> low_kilobits{0, 8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160};
  constexpr std::array<int64_t, 3> rates{44100, 48000, 32000};
  if (header.size() < 4 || byte_at(header, 0) != 0xFF || (byte_at(header, 1) & 0xE6U) != 0xE2) return std::nullopt;
  const unsigned version = byte_at(header, 1) >> 3U & 3U;  // 3 is MPEG-1, 2 has half its rates, and 0 a quarter.
  const unsigned bit_rate = byte_at(header, 2) >> 4U;
  const unsigned rate = byte_at(header, 2) >> 2U & 3U;
  if (version == 1 || bit_rate == 0 || bit_rate == kilobits.size() || rate == rates.size()) return std::nullopt;
  const int64_t samples = version == 3 ? 1152 : 576;
  const int64_t bits_per_second = 1000 * (version == 3 ? kilobits : low_kilobits).at(bit_rate);
  const int64_t samples_per_second = rates.at(rate) / (4 - static_cast<int64_t>(version));
  return Mp3Frame{samples / 8 * bits_per_second / samples_per_second + (byte_at(header, 2) >> 1U & 1U), samples};
}

// Three in a row are no accident.
std::optional<int64_t> next_mp3_frame(const Descriptor& file, int64_t from) {
  constexpr int64_t block_bytes = 1 << 16;
  for (std::string block; !(block = file.read_at(from, block_bytes)).empty(); from += block_bytes) {
    for (size_t i = block.find('\xFF'); i != std::string::npos; i = block.find('\xFF', i + 1)) {
      const int64_t first = from + static_cast<int64_t>(i);
      int count = 0;
      for (int64_t at = first; const auto frame = mp3_frame(file.read_at(at, 4));) {
        at += frame->bytes;
        if (++count == 3) return first;
      }
    }
  }
  return std::nullopt;
}

// An encoder's first frame may tell how many follow.
int64_t promised_frames(std::string_view frame) {
  const size_t mark = std::min(frame.find("Xing"), frame.find("Info"));
  const bool tells =
      mark != std::string_view::npos && mark + 12 <= frame.size() && (byte_at(frame, mark + 7) & 1U) != 0;
  return tells ? static_cast<int64_t>(big_endian(frame.substr(mark + 8, 4))) : 0;
}

uint32_t ogg_checksum(std::string_view page) {
  static const std::array<uint32_t, 256> table = [] {
    std::array<uint32_t, 256> entries{};
    for (uint32_t i = 0; i < entries.size(); ++i) {
      uint32_t& entry = entries.at(i) = i << 24U;
      for (int bit = 0; bit < 8; ++bit) entry = entry << 1U ^ (entry >> 31U) * 0x04C11DB7U;
    }
    return entries;
  }();
  uint32_t sum = 0;
  for (size_t i = 0; i < page.size(); ++i) sum = sum << 8U ^ table.at(sum >> 24U ^ byte_at(page, i));
  return sum;
}

}  // namespace

int64_t least_samples_of_mp3(const Descriptor& file) {
  constexpr int64_t frames_of_delay = 4;
  int64_t frames = 0;
  int64_t promised = 0;
  int64_t samples_in_frame = 0;
  for (std::optional<int64_t> at = 0; at;) {
    const std::string start = file.read_at(*at, 64);
    if (const std::optional<Mp3Frame> frame = mp3_frame(start)) {
      if (frames++ == 0) promised = promised_frames(start);
      samples_in_frame = frame->samples;
      *at += frame->bytes;
    } else if (start.starts_with("ID3") && start.size() >= 10) {
      *at += 10 + static_cast<int64_t>(big_endian(start.substr(6, 4), 7));
    } else {
      at = next_mp3_frame(file, *at + 1);
      const bool is_tag = start.starts_with("TAG") || start.starts_with("APETAGEX") || start.starts_with("LYRICS");
      if (at && frames > 0 && !is_tag) throw unreadable_audio("a part of it is damaged");
    }
  }
  if (frames < promised) throw unreadable_audio("it is cut short");
  return (frames - frames_of_delay) * samples_in_frame;
}

bool is_chained_ogg(const Descriptor& file) {
  constexpr size_t header_bytes = 27;
  std::map<uint64_t, uint64_t> next_pages;  // Of each stream that has not ended.
  bool has_sound = false;
  bool is_chained = false;
  for (int64_t at = 0;;) {
    const std::string header = file.read_at(at, header_bytes + 255);
    if (!header.starts_with("OggS") && next_pages.empty()) return is_chained;
    // Some recorders mark no last page.
    if (header.empty()) return is_chained;
    if (header.size() < header_bytes) throw unreadable_audio("it is cut short");
    const size_t parts = byte_at(header, header_bytes - 1);
    size_t size = header_bytes + parts;
    for (const unsigned char part : header.substr(header_bytes, parts)) size += part;
    std::string page = file.read_at(at, size);
    if (page.size() < size) throw unreadable_audio("it is cut short");
    const uint64_t stream = little_endian(header.substr(14, 4));
    const uint64_t number = little_endian(header.substr(18, 4));
    const bool has_gap = number > 0 && next_pages.contains(stream) && next_pages.at(stream) != number;
    if (has_gap || ogg_checksum(page.replace(22, 4, 4, '\0')) != little_endian(header.substr(22, 4)))
      throw unreadable_audio("a part of it is damaged");
    is_chained = is_chained || (number == 0 && has_sound);
    has_sound = has_sound || number > 0;
    next_pages[stream] = number + 1;
    if ((byte_at(header, 5) & 4U) != 0) next_pages.erase(stream);
    at += static_cast<int64_t>(size);
  }
}

}  // namespace mpsrun
