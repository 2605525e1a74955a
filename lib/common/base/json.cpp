#include "base/json.h"

#include <nlohmann/json.hpp>
#include <set>

#include "base/error.h"
#include "base/limits.h"
#include "base/text.h"
#include "base/wording.h"

namespace mpsrun {
namespace {

// The library's own builder keeps the last of two equal keys, and searches an ordered object for each key that it adds.
class Builder : public nlohmann::json_sax<Json> {
 public:
  Builder(Json& root, std::string_view hint) : root_(root), hint_(hint) {}

  bool null() override { return add(nullptr); }
  bool boolean(bool value) override { return add(value); }
  bool number_integer(number_integer_t value) override { return add(value); }
  bool number_unsigned(number_unsigned_t value) override { return add(value); }
  bool number_float(number_float_t value, const string_t& /*text*/) override { return add(value); }
  bool string(string_t& value) override { return add(std::move(value)); }
  bool binary(binary_t& /*value*/) override { return false; }
  bool start_object(size_t /*size*/) override { return open(Json::object()); }
  bool start_array(size_t /*size*/) override { return open(Json::array()); }
  bool end_object() override { return close(); }
  bool end_array() override { return close(); }

  bool key(string_t& name) override {
    if (!open_.back().keys.insert(name).second)
      throw Error(ExitCode::BadInput, concat("the key ", json_string(excerpt(name)), " is given twice"));
    open_.back().value->get_ref<Json::object_t&>().emplace_back(name, nullptr);
    return true;
  }

  bool parse_error(size_t /*position*/, const std::string& /*token*/, const Json::exception& error) override {
    const std::string cause = error.what();
    throw Error(ExitCode::BadInput, "it is not valid JSON: " + excerpt(cause.substr(cause.find("] ") + 2), 300),
                std::string(hint_));
  }

 private:
  struct Container {
    Json* value;
    std::set<std::string> keys{};
  };

  Json& next_place() {
    if (open_.empty()) return root_;
    Json& container = *open_.back().value;
    return container.is_array() ? container.emplace_back() : container.back();
  }

  bool add(Json value) {
    next_place() = std::move(value);
    return true;
  }

  bool open(Json empty) {
    require_within(Limit::Nesting, open_.size() + 1);
    open_.push_back({&(next_place() = std::move(empty))});
    return true;
  }

  bool close() {
    open_.pop_back();
    return true;
  }

  Json& root_;
  std::string_view hint_;
  std::vector<Container> open_;
};

}  // namespace

bool looks_like_json(std::string_view text) {
  text = trim(without_byte_order_mark(text));
  return text.starts_with('[') || text.starts_with('{');
}

Json parse_json(std::string_view text, std::string_view syntax_hint) {
  // The parser would take a zero byte for the end.
  require_text(text);
  Json json;
  Builder builder(json, syntax_hint);
  Json::sax_parse(text, &builder);
  return json;
}

std::vector<int64_t> sizes_in(const Json& object, const char* key) {
  const Json sizes = object.is_object() ? object.value(key, Json()) : Json();
  const auto is_size = [](const Json& size) { return size.is_number_unsigned() && size.get<uint64_t>() <= INT64_MAX; };
  if (!sizes.is_array() || !std::ranges::all_of(sizes, is_size))
    throw Error(ExitCode::BadInput, concat("it has no valid ", key));
  return sizes.get<std::vector<int64_t>>();
}

std::string print_json(const Json& json, int indent) {
  // GitHub Actions obeys "##[error]" anywhere in a line. The escape reads back as the same string.
  return replace_all(json.dump(indent, ' ', false, Json::error_handler_t::replace), "##[", "##\\u005b");
}

std::string json_string(std::string_view text) { return print_json(Json(std::string(text))); }

bool is_named_json_lines(std::string_view path) {
  return lowercase(path).ends_with(".jsonl") || lowercase(path).ends_with(".ndjson");
}

std::string as_utf8(std::string_view text) { return Json::parse(json_string(text)).get<std::string>(); }

std::string text_of(const Json& value) { return value.is_string() ? value.get<std::string>() : print_json(value); }

}  // namespace mpsrun
