#include <nlohmann/json.hpp>

#include "data/text/components.h"

namespace mpsrun {
namespace {

TemplatePart text_part(size_t which, int64_t type_id) { return {.text = which, .type_id = type_id}; }

// It is given as ["[CLS]", 101].
TemplatePart special_part(const Json& token, int64_t type_id) {
  return {.special_ids = {count_in(token.at(1))}, .type_id = type_id};
}

std::vector<TemplatePart> read_parts(const Json& parts, const Json& special_tokens, size_t texts) {
  std::vector<TemplatePart> read;
  for (const Json& part : parts) {
    const bool is_text = part.contains("Sequence");
    const Json& fields = part.at(is_text ? "Sequence" : "SpecialToken");
    const auto name = fields.at("id").get<std::string>();
    TemplatePart& added = read.emplace_back(TemplatePart{.type_id = count_in(fields.at("type_id"))});
    if (is_text && name != "A" && (name != "B" || texts < 2)) throw unsupported("text in a template", name);
    if (is_text) {
      added.text = name == "A" ? 0 : 1;
    } else {
      for (const Json& id : special_tokens.at(name).at("ids")) added.special_ids.push_back(count_in(id));
    }
  }
  return read;
}

// ByteLevel only moves the offsets of tokens.
bool adds_nothing(const Json& json) { return json.is_null() || json.at("type") == "ByteLevel"; }

}  // namespace

Templates read_templates(const Json& json) {
  if (adds_nothing(json)) return {{text_part(0, 0)}, {text_part(0, 0), text_part(1, 1)}};
  const auto type = json.at("type").get<std::string>();
  if (type == "TemplateProcessing")
    return {read_parts(json.at("single"), json.at("special_tokens"), 1),
            read_parts(json.at("pair"), json.at("special_tokens"), 2)};
  if (type == "BertProcessing" || type == "RobertaProcessing") {
    const TemplatePart start = special_part(json.at("cls"), 0);
    const TemplatePart end = special_part(json.at("sep"), 0);
    const std::vector single{start, text_part(0, 0), end};
    if (type == "RobertaProcessing") return {single, {start, text_part(0, 0), end, end, text_part(1, 0), end}};
    return {single, {start, text_part(0, 0), end, text_part(1, 1), special_part(json.at("sep"), 1)}};
  }
  if (type != "Sequence") throw unsupported("post-processor", type);
  Json only;
  for (const Json& step : json.at("processors")) {
    if (adds_nothing(step)) continue;
    if (!only.is_null()) throw unsupported("post-processor", "a Sequence of several templates");
    only = step;
  }
  return read_templates(only);
}

OffsetTrimming read_offset_trimming(const Json& json) {
  for (const Json& step : member(json, "processors")) {
    if (const OffsetTrimming own = read_offset_trimming(step); own != OffsetTrimming::None) return own;
  }
  if (!flag_or(json, "trim_offsets", false)) return OffsetTrimming::None;
  return flag_or(json, "add_prefix_space", true) ? OffsetTrimming::AllButFirstSpace : OffsetTrimming::All;
}

}  // namespace mpsrun
