#include "batch/record_item.h"

#include <nlohmann/json.hpp>

#include "base/file.h"
#include "base/json.h"
#include "base/text.h"
#include "base/wording.h"
#include "batch/table_header.h"

namespace mpsrun {
namespace {

void add_named_files(const Json& value, std::set<std::string>& files) {
  if (value.is_structured()) {
    for (const Json& inner : value) add_named_files(inner, files);
  } else if (value.is_string()) {
    std::error_code absent;
    const std::filesystem::path path = expand_home(value.get<std::string>());
    if (std::filesystem::is_regular_file(path, absent)) files.insert(path.string());
  }
}

// As a table's column is found: by its exact name, or else in any case.
std::string key_named(const Json& record, const std::string& name) {
  if (record.contains(name)) return name;
  std::vector<std::string> keys;
  for (const auto& item : record.items()) keys.push_back(item.key());
  const auto is_it = [&](const std::string& key) { return names_column(key, name); };
  if (std::ranges::count_if(keys, is_it) == 1) return *std::ranges::find_if(keys, is_it);
  throw Error(ExitCode::BadInput, concat("it has no key '", name, '\''), suggest(name, keys));
}

std::string take_string(Json& value) { return std::move(value.get_ref<std::string&>()); }

std::vector<std::string> take_texts(Json& text) {
  std::vector<std::string> texts;
  if (text.is_string()) {
    texts.push_back(take_string(text));
  } else if (text.is_array() && !text.empty() && text.size() <= 2 && std::ranges::all_of(text, &Json::is_string)) {
    for (Json& one : text) texts.push_back(take_string(one));
  } else {
    throw Error(ExitCode::BadInput, R"(its "text" is neither a string nor a list of two)");
  }
  return texts;
}

// pandas writes a cell of digits as a number.
std::string text_under(Json& record, const std::string& key, bool is_last_use) {
  Json& value = record.at(key);
  if (value.is_number()) return text_of(value);
  if (!value.is_string() || trim(value.get_ref<const std::string&>()).empty())
    throw Error(ExitCode::BadInput, concat("it has no text under '", key, '\''));
  return is_last_use ? take_string(value) : text_of(value);
}

std::string take_label(Json& record, const std::string& key) {
  const Json value = record.at(key);
  record.erase(key);
  std::string label(value.is_null() || value.is_structured() ? "" : trim(text_of(value)));
  if (label.empty()) throw Error(ExitCode::BadInput, concat("it has no label under '", key, '\''));
  return label;
}

TableRow row_of(const Json& record, const std::string& id_key, int64_t line) {
  TableRow row{.line = line, .decimal = '.'};
  for (const auto& item : record.items()) {
    if (item.key() == id_key) continue;
    row.header.push_back(item.key());
    row.cells.push_back(item.value().is_null() ? "" : text_of(item.value()));
  }
  return row;
}

std::vector<std::string> request_keys_in(const Json& record) {
  std::vector<std::string> keys =
      split("system tools temperature top_k top_p min_p repetition_penalty max_tokens max_new_tokens stop seed", ' ');
  if (record.contains("text")) keys.emplace_back("messages");
  std::erase_if(keys, [&](const std::string& key) { return !record.contains(key) || record.at(key).is_null(); });
  return keys;
}

void fill_from_record(Item& item, Json record, int64_t line, const Cutting& cutting) {
  if (cutting.takes_rows() && !record.is_object()) throw Error(ExitCode::BadInput, "it is no JSON object");
  const std::string id_key = cutting.id_column.empty() ? "id" : key_named(record, cutting.id_column);
  if (record.contains(id_key) && !record.at(id_key).is_null()) item.id = print_json(record.at(id_key));
  if (!cutting.label_column.empty()) item.label = take_label(record, key_named(record, cutting.label_column));
  if (!cutting.takes_rows()) item.request_keys = request_keys_in(record);
  if (!cutting.text_columns.empty()) {
    for (const std::string& column : cutting.text_columns)
      item.texts.push_back(text_under(record, key_named(record, column), &column == &cutting.text_columns.back()));
  } else if (record.contains("inputs") && record.at("inputs").is_object()) {
    item.record = print_json(record.at("inputs"));
    add_named_files(record.at("inputs"), item.files);
  } else if (record.contains("text") && !record.contains("inputs") && !cutting.rows) {
    item.texts = take_texts(record.at("text"));
  } else if (record.contains("messages") && !cutting.takes_rows()) {
    item.messages = print_json(record.at("messages"));
  } else if (cutting.takes_rows()) {
    item.row = row_of(record, id_key, line);
  } else {
    throw Error(ExitCode::BadInput, R"(it has no object "inputs", no "text" and no "messages")",
                R"(A line is {"id": "a", "inputs": {"NAME": VALUE}} or {"id": "a", "text": "..."}. )"
                "--text-column names another key.");
  }
}

}  // namespace

Item item_of_record(std::string line, const std::string& place, int64_t line_number, const Cutting& cutting) {
  static const std::string hint =
      concat("Each line holds one whole record, and ends with a line feed. ", json_syntax_hint);
  Item item{.id = json_string(place)};
  try {
    Json record = parse_json(std::exchange(line, {}), hint);
    fill_from_record(item, std::move(record), line_number, cutting);
  } catch (const Error& error) {
    item.texts.clear();
    item.defect = error.about(place).problem();
  }
  return item;
}

}  // namespace mpsrun
