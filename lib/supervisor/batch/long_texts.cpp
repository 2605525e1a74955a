#include "batch/long_texts.h"

#include <fcntl.h>

#include <algorithm>

namespace mpsrun {

void LongTexts::put_aside(Item& item) {
  constexpr size_t longest_held = 65536;
  if (std::ranges::all_of(item.texts, [](const std::string& text) { return text.size() <= longest_held; })) return;
  if (!folder_) folder_.emplace();
  if (folder_->path().empty()) throw cannot_write("a temporary file", errno);
  for (const std::string& text : std::exchange(item.texts, {})) {
    const std::filesystem::path path = std::filesystem::absolute(folder_->path() / std::to_string(count_++));
    const Descriptor file(open(path.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0600));
    if (file.number() < 0 || !file.write_all(text)) throw cannot_write("a temporary file", errno);
    item.text_files.push_back(path.string());
  }
}

void LongTexts::forget(const Item& item) {
  for (const std::string& path : item.text_files) unlink(path.c_str());
}

}  // namespace mpsrun
