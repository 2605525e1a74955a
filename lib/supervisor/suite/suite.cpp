#include "suite/suite.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>

#include "base/file.h"
#include "base/json.h"
#include "base/text.h"
#include "base/wording.h"
#include "protocol/schema.h"

namespace mpsrun {
namespace {

namespace fs = std::filesystem;
using Names = std::vector<std::string>;

Names capabilities() { return {"gpu", "float64", "float16", "bfloat16"}; }

Json own_keys() {
  const Json capability{{"enum", capabilities()}};
  return {{"name", {{"description", "Names the case (default: its model)"}, {"type", "string"}}},
          {"model", {{"description", "A .pt2 or TorchScript file"}, {"type", "string"}}},
          {"description", {{"description", "For the reader"}, {"type", "string"}}},
          {"requires",
           {{"description", "Skips the case on a device without these"},
            {"anyOf", {capability, {{"type", "array"}, {"items", capability}}}}}},
          {"expect-exit",
           {{"description", "The exit code that makes the case pass (default: 0)"},
            {"type", "integer"},
            {"minimum", 0},
            {"maximum", 10}}},
          {"allow-emulator", {{"description", "Uses the emulator where no GPU is usable"}, {"type", "boolean"}}}};
}

void require(bool holds, const std::string& cause, const std::string& hint = {}) {
  if (!holds) throw Error(ExitCode::BadInput, cause, hint);
}

// With dashes for underscores, as the flags have them.
Json with_known_keys(const Json& object, const Names& known) {
  require(object.is_object(), "it is not a JSON object");
  Json checked = Json::object();
  for (const auto& item : object.items()) {
    const std::string key = join(split(item.key(), '_'), "-");
    if (std::ranges::count(known, key) == 0)
      require(false, concat("there is no key '", item.key(), '\''), suggest(key, known));
    require(!checked.contains(key), concat("the key '", key, "' is given twice"));
    checked[key] = item.value();
  }
  return checked;
}

// An object gives each value its NAME=.
Names words_of(const Json& value) {
  if (!value.is_structured()) return {text_of(value)};
  Names words;
  for (const auto& item : value.items())
    words.push_back((value.is_object() ? item.key() + '=' : "") + text_of(item.value()));
  return words;
}

void add_flag(const FlagKey& flag, const Json& value, Names& flags) {
  if (flag.takes == FlagKey::Takes::Nothing) {
    require(value.is_boolean(), concat('\'', flag.name, "' takes true or false"));
    if (value == true) flags.push_back("--" + flag.name);
    return;
  }
  Names words = words_of(value);
  if (flag.name == "classes" && value.is_array())
    words = texts_of(words, [](const std::string& name) { return replace_all(name, ",", "\\,"); });
  for (const std::string& word : flag.takes == FlagKey::Takes::Many ? words : Names{join(words, ",")}) {
    require(!word.empty(), concat('\'', flag.name, "' is empty"));
    flags.push_back(concat("--", flag.name, '=', word));
  }
}

Case case_of(const Json& keys, const std::vector<FlagKey>& flags) {
  const auto value = [&](const char* key, const Json& usual) {
    return keys.value(key, Json()).is_null() ? usual : keys.at(key);
  };
  require(value("model", "").is_string() && !text_of(value("model", "")).empty(), "it names no model");
  Case parsed{text_of(value("name", keys.at("model"))),
              text_of(keys.at("model")),
              {},
              words_of(value("requires", Json::array()))};
  for (const std::string& word : parsed.requirements)
    require(std::ranges::count(capabilities(), word) > 0, concat("it requires '", word, "', which is no capability"),
            suggest(word, capabilities()));
  const Json code = value("expect-exit", 0);
  require(code.is_number_integer() && code >= 0 && code <= static_cast<int>(ExitCode::InternalFault),
          "'expect-exit' takes a number from 0 to 10");
  parsed.expected_exit = static_cast<ExitCode>(code.get<int>());
  require(value("allow-emulator", false).is_boolean(), "'allow-emulator' takes true or false");
  parsed.allow_emulator = value("allow-emulator", false) == true;
  for (const FlagKey& flag : flags) {
    if (const Json given = value(flag.name.c_str(), nullptr); !given.is_null()) add_flag(flag, given, parsed.flags);
  }
  return parsed;
}

void add_models(const fs::path& root, const fs::path& folder, bool updating, std::vector<Case>& cases) {
  static const std::set<std::string> extensions{".pt2", ".pt", ".pth", ".ptl", ".jit", ".ts", ".torchscript"};
  std::error_code failure;
  const fs::directory_iterator entries(root / folder, failure);
  require(!failure, concat("cannot read ", (root / folder).string(), ": ", failure.message()));
  for (const fs::directory_entry& entry : entries) {
    const fs::path model = folder / entry.path().filename();
    if (is_hidden(model)) continue;
    if (entry.is_directory(failure) && !entry.is_symlink(failure)) {
      add_models(root, model, updating, cases);
    } else if (extensions.contains(lowercase(model.extension().string()))) {
      Case& added = cases.emplace_back(Case{model.string(), model.string()});
      const fs::path inputs = fs::path(model).replace_extension(".inputs.npz");
      const fs::path expected = fs::path(model).replace_extension(".expected.npz");
      if (fs::exists(root / inputs, failure)) added.flags.push_back("--input=./" + inputs.string());
      if (fs::exists(root / expected, failure) || updating) added.flags.push_back("--expect=" + expected.string());
    }
  }
}

}  // namespace

std::vector<Case> parse_suite(std::string_view text, const std::vector<FlagKey>& flags) {
  const Json suite = with_known_keys(parse_json(text), {"$schema", "schema", "description", "defaults", "cases"});
  require(suite.value("schema", Json(1)) == 1,
          concat("its schema is ", print_json(suite.value("schema", Json())), ", and this mpsrun reads 1"));
  const Json entries = suite.value("cases", Json());
  require(entries.is_array() && !entries.empty(), "it has no list of cases");
  Names known = texts_of(flags, &FlagKey::name);
  const Json own = own_keys();
  for (const auto& item : own.items()) known.push_back(item.key());
  const Json defaults =
      about("defaults", [&] { return with_known_keys(suite.value("defaults", Json::object()), known); });

  std::vector<Case> cases;
  std::set<std::string> names;
  for (const Json& entry : entries) {
    about(concat("case ", cases.size() + 1, entry.contains("name") ? concat(" (", text_of(entry.at("name")), ')') : ""),
          [&] {
            Json keys = defaults;
            keys.update(with_known_keys(entry, known));
            require(names.insert(cases.emplace_back(case_of(keys, flags)).name).second, "an earlier case has its name",
                    "Give each case a name of its own.");
          });
  }
  return cases;
}

Suite read_suite(const fs::path& path, const std::vector<FlagKey>& flags, bool updating) {
  std::error_code ignored;
  if (!fs::is_directory(path, ignored)) {
    const std::string text = read_file(path, ExitCode::BadInput);
    require(!text.starts_with("PK"), path.string() + " is not a suite", "Give a suite file, or a folder of models.");
    return {fs::absolute(path).parent_path(), about(path.string(), [&] { return parse_suite(text, flags); })};
  }
  Suite suite{fs::absolute(path), {}};
  add_models(path, {}, updating, suite.cases);
  require(!suite.cases.empty(), "there are no models in " + path.string(),
          "Their names end in .pt2, .pt, .pth, .ptl, .jit, .ts or .torchscript.");
  std::ranges::sort(suite.cases, {}, &Case::name);
  return suite;
}

std::string suite_schema(const std::vector<FlagKey>& flags) {
  Json keys = own_keys();
  for (const FlagKey& flag : flags) {
    keys[flag.name] = {{"description", flag.help}};
    if (flag.takes == FlagKey::Takes::Nothing) keys[flag.name]["type"] = {"boolean", "null"};
  }
  const Json of_case{{"$ref", "#/$defs/case"}};
  const Json properties{{"$schema", {{"type", "string"}}},
                        {"schema", {{"const", 1}}},
                        {"description", {{"type", "string"}}},
                        {"defaults", of_case},
                        {"cases", {{"type", "array"}, {"minItems", 1}, {"items", of_case}}}};
  return print_json(
             {{"$schema", schema_dialect},
              {"title", "A suite of mpsrun"},
              {"type", "object"},
              {"properties", properties},
              {"required", {"cases"}},
              {"additionalProperties", false},
              {"$defs", {{"case", {{"type", "object"}, {"properties", keys}, {"additionalProperties", false}}}}}},
             1) +
         '\n';
}

}  // namespace mpsrun
