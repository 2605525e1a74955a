#include "batch/own_outputs.h"

#include <fcntl.h>

#include <utility>

#include "base/text.h"
#include "base/whole_file.h"
#include "batch/line_reader.h"

namespace mpsrun {

void OwnOutputs::start_with(const std::string& text) {
  if (files_.outputs.empty()) return;
  write_whole_file(files_.outputs, text, files_.main());
  list_ = Descriptor(open(files_.outputs.c_str(), O_WRONLY | O_APPEND | O_CLOEXEC));
  if (list_.number() < 0) throw cannot_write(files_.outputs, errno);
}

void OwnOutputs::resume(std::set<std::string> ids) {
  ids_ = std::move(ids);
  if (has_content(files_.outputs)) {
    LineReader lines(files_.outputs);
    while (const auto line = lines.next()) stems_.emplace(trim(*line));
  }
  std::string text;
  for (const std::string& stem : stems_) text += stem + '\n';
  start_with(text);
}

void OwnOutputs::clear() { start_with(std::exchange(unwritten_, {})); }

void OwnOutputs::claim(const Item& item) {
  if (files_.outputs.empty() || stems_.contains(item.file_stem)) return;
  if (list_.number() < 0) {
    unwritten_ += item.file_stem + '\n';
  } else if (!list_.write_all(item.file_stem + '\n')) {
    throw cannot_write(files_.outputs, errno);
  }
}

}  // namespace mpsrun
