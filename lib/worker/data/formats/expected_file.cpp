#include "data/formats/expected_file.h"

#include <nlohmann/json.hpp>

#include "base/text.h"
#include "data/formats/audio.h"
#include "data/formats/data_file.h"
#include "data/formats/image.h"
#include "data/formats/json_values.h"
#include "data/formats/table.h"
#include "protocol/answer_words.h"
#include "protocol/codec.h"

namespace mpsrun {
namespace {

// Columns that -o named are one leaf for each name. Any other table is one leaf.
Leaves leaves_of_table(const Table& table) {
  const auto is_ours = [](const std::string& column) { return column.starts_with("output"); };
  if (table.columns.empty() || !std::ranges::all_of(table.columns, is_ours)) return {{"", table.values}};
  Leaves leaves;
  for (size_t first = 0, end = 0; first < table.columns.size(); first = end) {
    const std::string& column = table.columns[first];
    const std::string name = column.ends_with("[0]") ? column.substr(0, column.size() - 3) : column;
    for (end = first + 1; end < table.columns.size() && table.columns[end] == concat(name, '[', end - first, ']');)
      ++end;
    leaves.push_back({name, table.values.slice(1, first, end)});
  }
  return leaves;
}

Expected from_json(const Json& json) {
  const bool has_answer = json.contains("answer") && json.at("answer").is_object();
  const std::optional<TaskAnswer> answer =
      has_answer ? std::optional(answer_from_json(json.at("answer"))) : std::nullopt;
  if (is_saved_outputs(json)) return {std::nullopt, decode_saved_outputs(json), true, true, answer};
  if (answer && !answer_lines(*answer))
    throw Error(ExitCode::BadInput, "it holds no outputs, and its answer has no text, labels or entities");
  if (answer) return {.reshaping = std::nullopt, .leaves = {}, .answer = answer, .is_answer_alone = true};
  if (!json.is_object()) return {std::nullopt, {{"", exact_tensor_from_json(json)}}, false};
  Leaves leaves;
  for (const auto& item : json.items())
    leaves.push_back({item.key(), about(item.key(), [&] { return exact_tensor_from_json(item.value()); })});
  return {std::nullopt, leaves, false};
}

Expected from_tensors(const Leaves& items) {
  Expected expected{std::nullopt, {}};
  for (const auto& [key, item] : items) {
    visit_leaves(item, key, [&, named = !key.empty()](const std::string& name, const c10::IValue& leaf) {
      expected.leaves.push_back({named ? name : "", leaf});
      expected.may_hold_plain_values = expected.may_hold_plain_values || !leaf.isTensor();
    });
  }
  return expected;
}

Expected decode(const DataFile& file) {
  switch (file.content()) {
    case Content::Tensors: return from_tensors(file.tensors());
    case Content::Image: return {OutputFormat::Png, {{"", decode_image(file.bytes()).to(at::kFloat)}}};
    case Content::Audio: return {OutputFormat::Wav, {{"", decode_audio(file.sound()).samples}}};
    case Content::JsonText: return from_json(file.json());
    case Content::Table: break;
  }
  return {OutputFormat::Csv, leaves_of_table(read_table(split_cells(file.bytes()), {})), false};
}

}  // namespace

Expected read_expected(const std::filesystem::path& path) {
  const DataFile file(path);
  return about(path.string(), [&] { return decode(file); });
}

}  // namespace mpsrun
