#include "batch/line_items.h"

#include <sys/stat.h>

#include <regex>

#include "base/file.h"
#include "base/file_window.h"
#include "base/json.h"
#include "base/limits.h"
#include "base/text.h"
#include "batch/record_item.h"

namespace mpsrun {

std::string first_line_of(const std::string& path) {
  std::error_code ignored;
  if (!std::filesystem::is_regular_file(path, ignored) || access(path.c_str(), R_OK) != 0) return {};
  return first_line(without_byte_order_mark(read_file(path, ExitCode::BadInput, 1024)));
}

bool holds_records(const std::string& path) {
  if (is_stream(path)) return true;
  std::error_code ignored;
  if (!std::filesystem::is_regular_file(path, ignored) || access(path.c_str(), R_OK) != 0) return false;
  if (is_named_json_lines(path)) return true;
  const std::string start = first_line_of(path);
  return start.starts_with('{') &&
         (contains(start, "\"inputs\"") || contains(start, "\"text\"") || contains(start, "\"messages\""));
}

bool has_records_for_rows(const std::string& path) {
  struct stat input{};
  const bool is_redirected = path == "-" && fstat(STDIN_FILENO, &input) == 0 && S_ISREG(input.st_mode);
  if (is_stream(path) && !is_redirected) return true;
  static const std::regex record(R"(^\s*\{\s*")");
  static const std::regex array_of_records(R"(^\s*\[\s*\{\s*")");
  const std::string start(without_byte_order_mark(FileWindow(path).read(0, 256)));
  if (std::regex_search(start, array_of_records))
    throw Error(ExitCode::BadInput, path + " is one JSON array, and neither a table nor JSON Lines",
                "Save one record a line, as pandas does with to_json(orient=\"records\", lines=True).");
  return is_named_json_lines(path) || std::regex_search(start, record);
}

LineItems::LineItems(const std::string& path, Cutting cutting)
    : cutting_(std::move(cutting)),
      // Some editors end a line of text with a carriage return alone.
      reader_(path, {.longest = limit(Limit::LineBytes), .ends_at_return = cutting_.lines}),
      name_(path == "-" ? "stdin" : path),
      is_stream_(is_stream(path)) {}

std::optional<std::string> LineItems::next_line() {
  std::optional<std::string> line = reader_.next();
  if (!line && (!reader_.ended() || std::exchange(has_taken_rest_, true))) return std::nullopt;
  if (!line) line = reader_.take_rest();
  if (++line_ == 1) about(name_, [&] { require_text(*line); });
  line->erase(0, line->size() - without_byte_order_mark(*line).size());
  if (line_ == 1 && is_stream_ && cutting_.takes_rows() && !trim(*line).empty() && !looks_like_json(*line))
    throw Error(ExitCode::BadInput, name_ + " is a pipe, which can hold JSON Lines and no table",
                "Save the table as a file.");
  return line;
}

std::optional<Item> LineItems::next() {
  while (std::optional<std::string> line = next_line()) {
    const std::string place = concat(name_, ':', line_);
    Item item{.id = json_string(place)};
    try {
      require_within(Limit::LineBytes, reader_.last_length());
    } catch (const Error& error) {
      item.defect = error.about(place).problem();
      return item;
    }
    if (trim(*line).empty()) continue;
    if (!cutting_.lines) return item_of_record(std::move(*line), place, line_, cutting_);
    item.texts.push_back(std::move(*line));
    return item;
  }
  return std::nullopt;
}

}  // namespace mpsrun
