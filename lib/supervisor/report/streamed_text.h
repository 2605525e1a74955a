// A model's text on its way to a terminal or a log, part by part. Nothing in it can steer either.
#pragma once

#include <string>

namespace mpsrun {

class StreamedText {
 public:
  // What to print now. Each part is whole UTF-8.
  std::string add(const std::string& part);

  // The rest, with the end of its line. The next part starts another text.
  std::string finish();

 private:
  std::string unshown_part_of_line(size_t length);

  std::string line_;
  size_t shown_bytes_ = 0;  // Of its harmless form.
};

}  // namespace mpsrun
