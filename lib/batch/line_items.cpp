#include "batch/line_items.h"

#include <nlohmann/json.hpp>

#include "base/file.h"
#include "base/json.h"
#include "base/limits.h"
#include "base/text.h"

namespace mpsrun {
namespace {

namespace fs = std::filesystem;

void add_named_files(const Json& value, std::set<std::string>& files) {
  if (value.is_structured()) {
    for (const Json& inner : value) add_named_files(inner, files);
  } else if (value.is_string()) {
    std::error_code absent;
    const fs::path path = expand_home(value.get<std::string>());
    if (fs::is_regular_file(path, absent)) files.insert(path.string());
  }
}

std::vector<std::string> texts_in(const Json& text) {
  const Json texts = text.is_array() ? text : Json::array({text});
  if (texts.empty() || texts.size() > 2 || !std::ranges::all_of(texts, &Json::is_string))
    throw Error(ExitCode::BadInput, R"(its "text" is neither a string nor a list of two)");
  return texts.get<std::vector<std::string>>();
}

Item item_of_record(const std::string& line, const std::string& place) {
  static const std::string hint =
      concat("Each line holds one whole record, and ends with a line feed. ", json_syntax_hint);
  Item item{.id = json_string(place)};
  try {
    require_within(Limit::LineBytes, line.size());
    const Json record = parse_json(line, hint);
    if (record.contains("id") && !record.at("id").is_null()) item.id = print_json(record.at("id"));
    const bool has_inputs = record.contains("inputs");
    if (has_inputs ? !record.at("inputs").is_object() : !record.contains("text"))
      throw Error(ExitCode::BadInput, R"(it has no object "inputs", and no "text")",
                  R"(A line is {"id": "a", "inputs": {"NAME": VALUE}} or {"id": "a", "text": "..."}.)");
    if (has_inputs) {
      item.record = print_json(record.at("inputs"));
      add_named_files(record.at("inputs"), item.files);
    } else {
      item.texts = texts_in(record.at("text"));
    }
  } catch (const Error& error) {
    item.defect = error.about(place).problem();
  }
  return item;
}

}  // namespace

std::string first_line_of(const std::string& path) {
  std::error_code ignored;
  if (!fs::is_regular_file(path, ignored) || access(path.c_str(), R_OK) != 0) return {};
  return first_line(without_byte_order_mark(read_file(path, ExitCode::BadInput, 1024)));
}

bool holds_records(const std::string& path) {
  if (is_stream(path)) return true;
  std::error_code ignored;
  if (!fs::is_regular_file(path, ignored) || access(path.c_str(), R_OK) != 0) return false;
  if (is_named_json_lines(path)) return true;
  const std::string start = first_line_of(path);
  return start.starts_with('{') && (contains(start, "\"inputs\"") || contains(start, "\"text\""));
}

LineItems::LineItems(const std::string& path, bool are_texts)
    : reader_(path, limit(Limit::LineBytes)), name_(path == "-" ? "stdin" : path), are_texts_(are_texts) {}

bool LineItems::read_more() {
  std::optional<std::string> line = reader_.next();
  if (!line && (!reader_.ended() || std::exchange(has_taken_rest_, true))) return false;
  if (!line) line = reader_.take_rest();
  if (line_ == 0) about(name_, [&] { require_text(*line); });
  if (line->ends_with('\r')) line->pop_back();
  // Some editors end a line of text with a carriage return alone.
  for (const std::string& part : are_texts_ ? split(*line, '\r') : std::vector{*line})
    lines_.emplace_back(without_byte_order_mark(part));
  return true;
}

std::optional<Item> LineItems::next() {
  while (!lines_.empty() || read_more()) {
    if (lines_.empty()) lines_.emplace_back();
    const std::string line = std::move(lines_.front());
    lines_.pop_front();
    const std::string place = concat(name_, ':', ++line_);
    if (!trim(line).empty())
      return are_texts_ ? Item{.id = json_string(place), .texts = {line}} : item_of_record(line, place);
  }
  return std::nullopt;
}

}  // namespace mpsrun
