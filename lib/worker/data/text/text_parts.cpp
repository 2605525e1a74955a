#include "data/text/text_parts.h"

#include <filesystem>
#include <memory>

#include "base/error.h"
#include "base/file_window.h"
#include "base/limits.h"
#include "base/text.h"

namespace mpsrun {
namespace {

constexpr uint64_t part_bytes = 65536;

bool ends_line(int byte) { return byte == '\r' || byte == '\n'; }

// That of the last line that is not blank.
uint64_t end_of_prose(FileWindow& file, uint64_t start) {
  uint64_t end = file.size();
  while (end > start && (ends_line(file.at(end - 1)) || file.at(end - 1) == ' ' || file.at(end - 1) == '\t')) --end;
  if (end == start) throw Error(ExitCode::BadInput, "it is empty");
  while (end < file.size() && !ends_line(file.at(end))) ++end;
  return end;
}

}  // namespace

std::string whole_text(const TextParts& parts) {
  std::string text;
  const TextParts next = parts;
  for (std::string part; !(part = next()).empty();) text += part;
  return text;
}

std::vector<TextParts> parts_of(const std::vector<std::string>& texts) {
  std::vector<TextParts> all;
  all.reserve(texts.size());
  for (const std::string& text : texts) {
    all.emplace_back([rest = std::string_view(text)]() mutable {
      std::string part(rest.substr(0, part_bytes));
      rest.remove_prefix(part.size());
      return part;
    });
  }
  return all;
}

std::vector<TextParts> TextFraming::apply(std::vector<TextParts> texts) const {
  if (drops_empty_second && texts.size() == 2 && TextParts(texts.back())().empty()) texts.pop_back();
  texts.front() = [start = prompt, rest = texts.front()]() mutable {
    return start.empty() ? rest() : std::exchange(start, {});
  };
  return texts;
}

TextParts parts_of_file(const std::string& path) {
  return [file = std::make_shared<FileWindow>(path), offset = uint64_t{0}]() mutable {
    return file->read(std::exchange(offset, offset + part_bytes), part_bytes);
  };
}

bool is_named_like_prose(const std::string& path) {
  const std::string extension = lowercase(std::filesystem::path(path).extension().string());
  return extension == ".txt" || extension == ".text" || extension == ".md";
}

TextParts prose_in_file(const std::string& path) {
  const auto file = std::make_shared<FileWindow>(path);
  return about(path, [&]() -> TextParts {
    require_within(Limit::LineBytes, file->size());
    const std::string first = file->read(0, part_bytes);
    require_text(first);
    const uint64_t start = first.size() - without_byte_order_mark(first).size();
    return [file, offset = start, end = end_of_prose(*file, start)]() mutable {
      std::string part = file->read(offset, std::min(part_bytes, end - offset));
      offset += part.size();
      if (part.ends_with('\r') && file->at(offset) == '\n') ++offset;
      require_text(part);
      return replace_all(replace_all(std::move(part), "\r\n", "\n"), "\r", "\n");
    };
  });
}

}  // namespace mpsrun
