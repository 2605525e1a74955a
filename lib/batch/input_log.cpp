#include "batch/input_log.h"

#include <fcntl.h>

#include "base/fingerprint.h"
#include "base/text.h"
#include "base/whole_file.h"
#include "batch/line_reader.h"

namespace mpsrun {
namespace {

std::string entry_for(const std::string& id, const std::string& input) { return fingerprint(id) + ' ' + input + '\n'; }

}  // namespace

void InputLog::read() {
  if (!std::filesystem::exists(path_)) return;
  LineReader lines(path_);
  while (const auto line = lines.next()) {
    const std::vector<std::string> words = split(*line, ' ');
    if (words.size() == 2) earlier_.emplace(words[0], trim(words[1]));
  }
}

std::string InputLog::take(const std::string& id) {
  const std::string key = fingerprint(id);
  const auto found = earlier_.lower_bound(key);
  std::string input = found != earlier_.end() && found->first == key ? earlier_.extract(found).mapped() : "";
  kept_ += entry_for(id, input);
  return input;
}

void InputLog::start_writing() {
  earlier_.clear();
  write_whole_file(path_, std::exchange(kept_, {}));
  file_ = Descriptor(open(path_.c_str(), O_WRONLY | O_APPEND | O_CLOEXEC));
  if (file_.number() < 0) throw cannot_write(path_, errno);
}

void InputLog::add(const std::string& id, const std::string& input) const {
  if (!file_.write_all(entry_for(id, input))) throw cannot_write(path_, errno);
}

}  // namespace mpsrun
