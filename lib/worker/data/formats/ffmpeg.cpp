#include "data/formats/ffmpeg.h"

#include <fcntl.h>

#include <array>
#include <csignal>
#include <cstring>
#include <mutex>
#include <regex>

#include "base/spawning.h"
#include "base/text.h"
#include "base/unnamed_file.h"
#include "base/wording.h"
#include "data/formats/audio.h"

namespace mpsrun {
namespace {

// The first chunk of a CAF file names the codec.
bool is_compressed_caf(std::string_view start) {
  constexpr size_t codec_offset = 28;
  return start.starts_with(std::string_view("caff\0", 5)) && start.size() > codec_offset + 4 &&
         !contains("lpcm alac ulaw alaw", start.substr(codec_offset, 4));
}

// Photos in HEIC and AVIF have the same boxes.
bool is_movie(std::string_view start) {
  const auto is_among = [](std::string_view part, std::initializer_list<std::string_view> names) {
    return std::ranges::count(names, part) > 0;
  };
  if (start.substr(4, 4) == "ftyp") return start[0] == 0 && !is_among(start.substr(8, 3), {"hei", "mif", "avi", "msf"});
  return start[0] == 0 && is_among(start.substr(4, 4), {"moov", "mdat", "wide"});
}

std::vector<std::string> command_for(const std::string& format, std::optional<int64_t> rate) {
  // The filter fills gaps, and a late start, with silence. Subtitles would otherwise come too early.
  return split(concat("ffmpeg -nostdin -v error -xerror -protocol_whitelist file -f ", format,
                      " -i file:/dev/fd/0 -map 0:a:0 -af aresample=async=1:first_pts=0",
                      rate ? concat(" -ar ", *rate) : "", " -map_metadata -1 -c:a pcm_f32be -f au pipe:1"),
               ' ');
}

Error cannot_start(int cause) {
  if (cause != ENOENT && cause != ENOTDIR)
    return {ExitCode::BadInput, concat("cannot start ffmpeg to read it: ", std::strerror(cause))};
  return {ExitCode::BadInput, "its sound is read through ffmpeg, which is not installed",
          "Install it with: brew install ffmpeg (on Debian: apt install ffmpeg)\n"
          "Or convert the file on a Mac: afconvert -f WAVE -d LEI16 IN OUT.wav"};
}

}  // namespace

std::optional<std::string> ffmpeg_format_of(std::string_view start) {
  if (start.size() < 12) return std::nullopt;
  if (is_movie(start)) return "mov";
  if (is_compressed_caf(start)) return "caf";
  if (start.starts_with("\x1A\x45\xDF\xA3")) return "matroska";
  if (start.starts_with("\xFF\xF1") || start.starts_with("\xFF\xF9")) return "aac";
  return std::nullopt;
}

Ffmpeg::Ffmpeg(const Descriptor& file, const std::string& format, std::optional<int64_t> rate)
    : complaints_(make_unnamed_file()) {
  std::vector<std::string> command = command_for(format, rate);
  std::vector<std::string> environment = own_environment();
  std::erase_if(environment, [](const std::string& entry) { return entry.starts_with("FFREPORT="); });

  // Another thread's ffmpeg must not inherit the pipe, and macOS cannot make one that is closed on exec.
  static std::mutex starting;
  const std::scoped_lock lock(starting);
  std::array<int, 2> ends{};
  if (pipe(ends.data()) != 0) throw cannot_start(errno);
  output_ = Descriptor(ends[0]);
  const Descriptor theirs(ends[1]);
  for (const int end : ends) fcntl(end, F_SETFD, FD_CLOEXEC);
  // Ctrl-C is not to look like a damaged file.
  const int failure =
      spawn(id_, command, environment,
            {{file.number(), STDIN_FILENO}, {theirs.number(), STDOUT_FILENO}, {complaints_.number(), STDERR_FILENO}},
            ProcessGroup::Own);
  if (failure != 0) throw cannot_start(failure);
}

Ffmpeg::~Ffmpeg() {
  if (id_ == 0) return;
  kill(id_, SIGKILL);
  wait_for_end();
}

int Ffmpeg::wait_for_end() {
  output_ = Descriptor();
  return wait_for_process(std::exchange(id_, 0));
}

void Ffmpeg::finish() {
  if (id_ == 0) return;
  const int status = wait_for_end();
  const std::string said = complaints_.read_at(0, 500);
  if (status == 0 && said.empty()) return;
  if (contains(said, "matches no streams")) throw Error(ExitCode::BadInput, "it has no sound track");
  static const std::regex speaker(R"(^(\[[^\]]*\] |file:/dev/fd/0: )+)");
  throw unreadable_audio(said.empty() ? "ffmpeg has failed"
                                      : excerpt(std::regex_replace(first_line(said), speaker, "")));
}

}  // namespace mpsrun
