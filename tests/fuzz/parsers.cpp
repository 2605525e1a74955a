// libFuzzer's entry to each parser, chosen by MPSRUN_FUZZ. Any input must give a result or an Error.
#include <nlohmann/json.hpp>

#include "base/limits.h"
#include "base/text.h"
#include "data/formats/json_file.h"
#include "data/formats/json_values.h"
#include "data/formats/npy.h"
#include "data/formats/safetensors.h"
#include "data/formats/table.h"
#include "data/formats/unpickle.h"
#include "data/inputs/value_reader.h"
#include "data/text/answer_stream.h"
#include "data/text/chat_format.h"
#include "data/text/generation_settings.h"
#include "data/text/tokenizer.h"
#include "graph/import/pt2/source.h"
#include "suite/suite.h"

namespace mpsrun {
namespace {

void read_value(std::string_view text) {
  // The fuzzer is to find faults in the syntax, and not the machine's files.
  if (contains(text, "/") || contains(text, "\\u")) return;
  const c10::TypePtr tensor = c10::TensorType::get();
  const std::array<c10::TypePtr, 4> types{
      tensor, c10::AnyType::get(), c10::DictType::create(c10::IntType::get(), c10::OptionalType::create(tensor)),
      c10::TupleType::create({c10::ListType::create(tensor), c10::FloatType::get(), c10::BoolType::get()})};
  TensorMaker maker({}, 0);
  const Preprocessing none;
  if (!text.empty())
    ValueReader(maker, none)
        .from_text(std::string(text.substr(1)), types.at(static_cast<unsigned char>(text[0]) % types.size()), "x");
}

void read_text_table(std::string_view text) {
  if (text.empty()) return;
  const auto choice = static_cast<unsigned char>(text[0]);
  TableOptions options;
  if ((choice & 1U) != 0) options.header = (choice & 2U) != 0;
  if ((choice & 4U) != 0) options.decimal = (choice & 8U) != 0 ? ',' : '.';
  if ((choice & 16U) != 0) options.columns = {"2", "a"};
  text.remove_prefix(1);
  if (!looks_like_json(text)) {
    read_table(split_cells(text), options);
  } else if (const Json json = parse_json_file(text); is_records(json)) {
    read_table(cells_of_records(json), options);
  } else if (is_saved_outputs(json)) {
    decode_saved_outputs(json);
  }
}

// The input is the program's JSON, a zero byte, and the weights' JSON. A whole archive would fail at its checksums.
void read_pt2(std::string_view text) {
  const size_t end = std::min(text.find('\0'), text.size());
  const std::string archive =
      make_zip({{"m/models/model.json", std::string(text.substr(0, end))},
                {"m/data/weights/model_weights_config.json", std::string(text.substr(std::min(end + 1, text.size())))},
                {"m/data/constants/model_constants_config.json", R"({"config": {}})"},
                {"m/data/weights/weight_0", std::string(16, '\1')},
                {"m/data/weights/weight_1", std::string(16, '\1')}});
  const std::unique_ptr<ModelSource> source = pt2::open_source(ZipReader::in_memory(archive), {}, "forward");
  Inspection inspection;
  source->describe(inspection);
  if (const auto example = source->example_shapes("forward")) source->objection_to(example->arguments);
  Findings findings;
  source->load(ModelSource::Purpose::Fix, findings);
}

// The input is a tokenizer.json, a zero byte, and a text.
void read_tokenizer(std::string_view input) {
  const size_t end = std::min(input.find('\0'), input.size());
  const Tokenizer tokenizer(input.substr(0, end));
  const std::string text(input.substr(std::min(end + 1, input.size())));
  tokenizer.encode(parts_of({text}), std::nullopt);
  tokenizer.encode(parts_of({text, text}), tokenizer.most_tokens());
}

// The input is a tokenizer.json, a zero byte, and a byte for each id.
void decode_ids(std::string_view input) {
  const size_t end = std::min(input.find('\0'), input.size());
  const Json json = parse_tokenizer_file(input.substr(0, end));
  const Detokenizer detokenizer(json, Tokenizer::from_json(json));
  AnswerStream stream(detokenizer, {{"bé", false}, {"??", true}}, {1, 2});
  const auto require_utf8 = [](const std::string& part) {
    if (as_utf8(part) != part) std::abort();
  };
  for (const char id : input.substr(end)) {
    if (!stream.has_met_stop()) require_utf8(stream.take(static_cast<unsigned char>(id)));
  }
  require_utf8(stream.finish());
}

// The input is a chat_format.json, a zero byte, and a conversation.
void render_conversation(std::string_view input) {
  static const Tokenizer tokenizer(R"({"model": {"vocab": [["?", 0], ["<s>", 0], ["s", -1]], "unk_id": 0},
      "normalizer": {"type": "NFKC"}, "added_tokens": [{"id": 1, "content": "<s>", "special": true, "normalized": true}]})");
  const size_t end = std::min(input.find('\0'), input.size());
  const ChatFormat format(input.substr(0, end));
  Tokenizer own = tokenizer;
  own.reserve_tokens_of(format.markup());
  own.encode_marked(format.render(read_conversation(parse_json(input.substr(std::min(end + 1, input.size()))))));
}

const std::function<void(std::string_view)>& chosen_parser() {
  static const std::map<std::string, std::function<void(std::string_view)>> parsers{
      {"value", read_value},
      {"npy", decode_npy},
      {"safetensors", decode_safetensors},
      {"pickle",
       [](std::string_view bytes) {
         unpickle(bytes, [](const std::string& /*key*/) { return std::string(24, '\1'); });
       }},
      {"pt2", read_pt2},
      {"table", read_text_table},
      {"tokenizer", read_tokenizer},
      {"decoder", decode_ids},
      {"chat", render_conversation},
      {"settings", [](std::string_view text) { parse_generation_settings(text).highest_scored_id(); }},
      {"suite", [](std::string_view text) {
         parse_suite(text, {{"input", FlagKey::Takes::Many}, {"seed"}, {"strict", FlagKey::Takes::Nothing}});
       }}};
  set_limits({{"tensor-bytes", 1 << 16}, {"line-bytes", 1 << 16}});
  const char* name = std::getenv("MPSRUN_FUZZ");
  return parsers.at(name != nullptr ? name : "");
}

}  // namespace
}  // namespace mpsrun

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  static const auto& parse = mpsrun::chosen_parser();
  try {
    parse({reinterpret_cast<const char*>(data), size});
  } catch (const mpsrun::Error&) {
    return 0;
  }
  return 0;
}
