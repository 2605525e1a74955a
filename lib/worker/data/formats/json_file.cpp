#include "data/formats/json_file.h"

#include <nlohmann/json.hpp>
#include <unordered_map>

#include "base/error.h"
#include "base/text.h"

namespace mpsrun {

Json parse_json_file(std::string_view text, std::string_view name) {
  std::vector<std::string> lines = split_lines(text);
  const auto has_value = [](const std::string& line) { return !trim(line).empty(); };
  // It is JSON Lines if a whole value is not all of it.
  const auto first = std::ranges::find_if(lines, has_value);
  if (std::ranges::count_if(lines, has_value) < (is_named_json_lines(name) ? 1 : 2) || !Json::accept(*first))
    return parse_json(text);
  Json values = Json::array();
  for (size_t i = 0; i < lines.size(); ++i) {
    if (has_value(lines[i])) values.push_back(about(concat("line ", i + 1), [&] { return parse_json(lines[i]); }));
  }
  return values;
}

bool is_records(const Json& json) {
  return json.is_array() && !json.empty() && std::ranges::all_of(json, &Json::is_object);
}

Cells cells_of_records(const Json& records) {
  Cells table{{Row{}}};
  std::unordered_map<std::string, size_t> columns;
  for (const auto& item : records.front().items()) {
    columns.emplace(item.key(), columns.size());
    table.rows.front().cells.push_back(item.key());
  }
  for (const Json& record : records) {
    Row row{table.rows.size(), std::vector<std::string>(columns.size())};
    for (const auto& item : record.items()) {
      const auto column = columns.find(item.key());
      if (column == columns.end())
        throw Error(ExitCode::BadInput, concat("row ", row.line, " has the key '", item.key(), "', and row 1 has not"));
      if (!item.value().is_null()) row.cells[column->second] = text_of(item.value());
    }
    table.rows.push_back(std::move(row));
  }
  return table;
}

}  // namespace mpsrun
