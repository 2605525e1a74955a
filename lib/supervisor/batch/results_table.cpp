#include "batch/results_table.h"

#include <nlohmann/json.hpp>
#include <unordered_map>

#include "base/escaping.h"
#include "base/json.h"
#include "base/text.h"
#include "base/whole_file.h"
#include "base/wording.h"
#include "batch/line_reader.h"

namespace mpsrun {
namespace {

using RowCells = std::vector<std::pair<std::string, std::string>>;

std::string cell_of(const Json& value) {
  if (value.is_null()) return {};
  return value.is_string() ? csv_text(value.get<std::string>()) : print_json(value);
}

void flatten(const Json& values, std::vector<std::string>& numbers) {
  if (!values.is_array()) numbers.push_back(text_of(values));
  for (size_t i = 0; values.is_array() && i < values.size(); ++i) flatten(values[i], numbers);
}

void add_output(const Json& output, RowCells& cells) {
  const auto name = output.at("name").get<std::string>();
  if (output.contains("file")) cells.emplace_back(name, cell_of(output.at("file")));
  if (output.contains("value")) cells.emplace_back(name, cell_of(output.at("value")));
  size_t rank = 0;
  for (const Json& entry : output.value("top", Json::array())) {
    ++rank;
    for (const auto& field : entry.items())
      cells.emplace_back(concat(name, ".top", rank, '.', field.key()), cell_of(field.value()));
  }
  if (!output.contains("values")) return;
  std::vector<std::string> numbers;
  flatten(output.at("values"), numbers);
  for (size_t i = 0; i < numbers.size(); ++i)
    cells.emplace_back(numbers.size() == 1 ? name : concat(name, '[', i, ']'), numbers[i]);
}

// "cup 0.99 [171,20,414,282]; spoon 0.9 [...]"
void add_answer(const Json& answer, RowCells& cells) {
  for (const char* key : {"text", "language", "score", "start", "end"}) {
    if (answer.contains(key)) cells.emplace_back(key, cell_of(answer.at(key)));
  }
  const Json depth = answer.value("depth", Json::object());
  for (const auto& bound : depth.items()) cells.emplace_back("depth." + bound.key(), cell_of(bound.value()));
  // As JSON, since their texts may hold any separator.
  if (answer.contains("entities")) cells.emplace_back("entities", csv_text(print_json(answer.at("entities"))));
  for (const auto& [key, measure] : {std::pair{"detections", "score"}, {"segments", "share"}}) {
    if (!answer.contains(key)) continue;
    std::vector<std::string> parts;
    for (const Json& found : answer.at(key)) {
      parts.push_back(concat(text_of(found.at("label")), ' ', format_number(found.at(measure).get<double>(), 4),
                             found.contains("box") ? ' ' + print_json(found.at("box")) : ""));
    }
    cells.emplace_back(key, csv_text(join(parts, "; ")));
  }
}

template <class Visit>
void for_each_row(const std::string& path, const Visit& visit) {
  LineReader lines(path);
  while (const auto line = lines.next()) {
    const Json record = Json::parse(*line);
    RowCells cells{
        {"id", record.at("id").is_structured() ? csv_text(print_json(record.at("id"))) : cell_of(record.at("id"))}};
    add_answer(record.value("answer", Json::object()), cells);
    for (const char* key : {"prompt_tokens", "new_tokens", "finish_reason"}) {
      if (record.contains("generation")) cells.emplace_back(key, cell_of(record.at("generation").at(key)));
    }
    for (const char* key : {"picture", "file"}) {
      if (record.contains(key)) cells.emplace_back(key, cell_of(record.at(key)));
    }
    for (const Json& output : record.value("outputs", Json::array())) add_output(output, cells);
    std::vector<std::string> warnings;
    for (const Json& finding : record.value("findings", Json::array()))
      warnings.push_back(text_of(finding.at("message")));
    if (!warnings.empty()) cells.emplace_back("warning", csv_text(join(warnings, "; ")));
    visit(cells, record.contains("error") ? cell_of(record.at("error").at("message")) : "");
  }
}

}  // namespace

void write_results_table(const ResultFiles& files) {
  std::unordered_map<std::string, size_t> places{{"id", 0}};
  std::vector<std::string> header{"id"};
  for_each_row(files.journal, [&](const RowCells& cells, const std::string& /*error*/) {
    for (const auto& cell : cells) {
      if (places.emplace(cell.first, header.size()).second) header.push_back(csv_text(cell.first));
    }
  });
  const WholeFile file(files.results, files.main());
  file.append(join(header, ",") + ",error\n");
  for_each_row(files.journal, [&](const RowCells& cells, const std::string& error) {
    std::vector<std::string> row(header.size());
    for (const auto& [column, cell] : cells) row[places.at(column)] = cell;
    file.append(concat(join(row, ","), ',', error, '\n'));
  });
  file.commit();
}

}  // namespace mpsrun
