#include "protocol/json.h"

#include <nlohmann/json.hpp>
#include <set>

#include "protocol/error.h"
#include "protocol/limits.h"
#include "protocol/text.h"

namespace mpsrun {
namespace {

// A pass of its own, since the parser's callbacks take quadratic time over an array of objects.
class Checker : public nlohmann::json_sax<Json> {
 public:
  bool null() override { return true; }
  bool boolean(bool /*value*/) override { return true; }
  bool number_integer(number_integer_t /*value*/) override { return true; }
  bool number_unsigned(number_unsigned_t /*value*/) override { return true; }
  bool number_float(number_float_t /*value*/, const string_t& /*text*/) override { return true; }
  bool string(string_t& /*value*/) override { return true; }
  bool binary(binary_t& /*value*/) override { return true; }
  bool start_object(size_t /*size*/) override { return open(); }
  bool start_array(size_t /*size*/) override { return open(); }
  bool end_object() override { return close(); }
  bool end_array() override { return close(); }

  bool key(string_t& name) override {
    if (keys_.back().insert(name).second) return true;
    throw Error(ExitCode::BadInput, concat("the key ", json_string(name), " is given twice"));
  }

  bool parse_error(size_t /*position*/, const std::string& /*token*/, const Json::exception& error) override {
    const std::string cause = error.what();
    throw Error(ExitCode::BadInput, "it is not valid JSON: " + cause.substr(cause.find("] ") + 2),
                R"(JSON is UTF-8 with straight double quotes, and has no trailing commas. Write NaN as "NaN".)");
  }

 private:
  bool open() {
    keys_.emplace_back();
    require_within(Limit::Nesting, keys_.size());
    return true;
  }

  bool close() {
    keys_.pop_back();
    return true;
  }

  std::vector<std::set<std::string>> keys_;
};

}  // namespace

bool looks_like_json(std::string_view text) {
  text = trim(without_byte_order_mark(text));
  return text.starts_with('[') || text.starts_with('{');
}

Json parse_json(std::string_view text) {
  // The parser would take a zero byte for the end.
  require_text(text);
  Checker checker;
  Json::sax_parse(text, &checker);
  return Json::parse(text);
}

std::string print_json(const Json& json, int indent) {
  return json.dump(indent, ' ', false, Json::error_handler_t::replace);
}

std::string json_string(std::string_view text) { return print_json(Json(std::string(text))); }

bool is_named_json_lines(std::string_view path) {
  return lowercase(path).ends_with(".jsonl") || lowercase(path).ends_with(".ndjson");
}

std::string as_utf8(std::string_view text) { return Json::parse(json_string(text)).get<std::string>(); }

}  // namespace mpsrun
