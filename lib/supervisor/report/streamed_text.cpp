#include "report/streamed_text.h"

#include <utility>

#include "base/escaping.h"
#include "base/text.h"

namespace mpsrun {

std::string StreamedText::unshown_part_of_line(size_t length) {
  const std::string harmless =
      without_ci_commands(join(texts_of(split(line_.substr(0, length), '\t'), printable), "\t"));
  return harmless.substr(std::exchange(shown_bytes_, harmless.size()));
}

std::string StreamedText::add(const std::string& part) {
  std::string shown;
  for (const char byte : part) {
    if (byte != '\n') {
      line_ += byte;
    } else {
      shown += line_.empty() ? "\n" : finish();
    }
  }
  // A colon may be the first half of a command for CI.
  return shown + unshown_part_of_line(line_.find_last_not_of(':') + 1);
}

std::string StreamedText::finish() {
  if (line_.empty()) return {};
  const std::string rest = unshown_part_of_line(line_.size());
  *this = {};
  return rest + '\n';
}

}  // namespace mpsrun
