// The sound of what libsndfile cannot read: M4A, MP4, MOV, Matroska, AAC and compressed CAF.
#pragma once

#include <sys/types.h>

#include <optional>
#include <string>

#include "base/descriptor.h"

namespace mpsrun {

// ffmpeg's name for the format of a file that starts so.
std::optional<std::string> ffmpeg_format_of(std::string_view start);

// It runs without a shell, and gets the open file and its format. So no name can pass for an option or an address, and
// no content for a playlist. Its members throw BadInput.
class Ffmpeg {
 public:
  Ffmpeg(const Descriptor& file, const std::string& format, std::optional<int64_t> rate);
  Ffmpeg(const Ffmpeg&) = delete;
  Ffmpeg& operator=(const Ffmpeg&) = delete;
  ~Ffmpeg();

  // The first sound track, as an AU file of floats.
  const Descriptor& output() const { return output_; }

  // Waits for its end, and throws if it has met any fault.
  void finish();

 private:
  int wait_for_end();

  Descriptor output_;
  Descriptor complaints_;
  pid_t id_ = 0;
};

}  // namespace mpsrun
