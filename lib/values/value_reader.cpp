#include "values/value_reader.h"

#include <ATen/core/enum_type.h>

#include <nlohmann/json.hpp>
#include <regex>

#include "formats/dtype.h"
#include "protocol/text.h"
#include "values/containers.h"
#include "values/json_tensor.h"

namespace mpsrun {
namespace {

using c10::TypeKind;
using Json = nlohmann::ordered_json;

Error not_a(const std::string& text, const c10::TypePtr& type, const std::string& hint = {}) {
  return {ExitCode::BadInput, concat('\'', text, "' is not of type ", type_name(type)), hint};
}

// A shell leaves the tilde alone in x=~/a.npy and inside JSON.
std::filesystem::path expand_home(const std::string& text) {
  const char* home = std::getenv("HOME");
  return home && text.starts_with("~/") ? home + text.substr(1) : text;
}

bool looks_like_json(std::string_view text) { return trim(text).starts_with('[') || trim(text).starts_with('{'); }

Json parse_json(const std::string& text) {
  std::vector<std::set<std::string>> keys;
  const auto refuse_repeated_key = [&](int /*depth*/, Json::parse_event_t event, Json& parsed) {
    if (event == Json::parse_event_t::object_start) keys.emplace_back();
    if (event == Json::parse_event_t::object_end) keys.pop_back();
    if (event == Json::parse_event_t::key && !keys.back().insert(parsed.get<std::string>()).second) {
      throw Error(ExitCode::BadInput, concat("the key ", parsed.dump(), " is given twice"));
    }
    return true;
  };
  try {
    return Json::parse(text, refuse_repeated_key);
  } catch (const Json::exception& error) {
    const std::string cause = error.what();
    throw Error(ExitCode::BadInput, "it is not valid JSON: " + cause.substr(cause.find("] ") + 2),
                R"(Put single quotes around it, and straight double quotes around its strings: '["1x4", "a.npy"]'.)");
  }
}

// The types that a value may take, with str last, since any text would pass for one.
std::vector<c10::TypePtr> alternatives(const c10::TypePtr& type) {
  if (type->kind() == TypeKind::AnyType) {
    return {c10::NoneType::get(), c10::NumberType::get(), c10::BoolType::get(), c10::TensorType::get(),
            c10::StringType::get()};
  }
  if (type->kind() != TypeKind::OptionalType && type->kind() != TypeKind::UnionType) return {};
  std::vector<c10::TypePtr> types = type->containedTypes().vec();
  if (type->kind() == TypeKind::OptionalType) types.emplace_back(c10::NoneType::get());
  std::ranges::stable_sort(types, {}, [](const c10::TypePtr& choice) {
    static const std::map<TypeKind, int> ranks{
        {TypeKind::NoneType, -2}, {TypeKind::IntType, -1}, {TypeKind::TensorType, 1}, {TypeKind::StringType, 2}};
    return ranks.contains(choice->kind()) ? ranks.at(choice->kind()) : 0;
  });
  return types;
}

c10::IValue first_that_reads(const std::vector<c10::TypePtr>& types,
                             const std::function<c10::IValue(const c10::TypePtr&)>& read) {
  try {
    return read(types.front());
  } catch (const Error&) {
    if (types.size() == 1) throw;
  }
  return first_that_reads({types.begin() + 1, types.end()}, read);
}

c10::IValue read_enum(const std::string& text, const c10::EnumTypePtr& type) {
  std::vector<std::string> names;
  for (const auto& [name, value] : type->enumNamesValues()) {
    if (name == text) return c10::IValue(c10::make_intrusive<c10::ivalue::EnumHolder>(type, name, value));
    names.push_back(name);
  }
  throw not_a(text, type, concat("Its values are ", join(names), '.'));
}

c10::IValue read_plain(const std::string& text, const c10::TypePtr& type) {
  const std::string word = lowercase(trim(text));
  const auto number = parse_number(word);
  switch (type->kind()) {
    case TypeKind::StringType: return text;
    case TypeKind::EnumType: return read_enum(std::string(trim(text)), type->expect<c10::EnumType>());
    case TypeKind::DeviceObjType: return c10::Device(at::kCPU);  // The placement pass chooses every device.
    case TypeKind::NoneType:
      if (word == "null" || text == "None") return {};
      break;
    case TypeKind::BoolType:
      if (word == "true" || word == "1" || word == "false" || word == "0") return word == "true" || word == "1";
      throw not_a(text, type, "Write true or false.");
    case TypeKind::IntType:
      if (number && number->isIntegral(false)) return number->toLong();
      throw not_a(text, type, "Write a whole number with no separators, such as 16000.");
    case TypeKind::FloatType:
    case TypeKind::NumberType:
      if (number) return type->kind() == TypeKind::FloatType ? c10::IValue(number->toDouble()) : c10::IValue(*number);
      throw not_a(text, type, "Write a number with a decimal point, such as 0.5.");
    default: throw Error(ExitCode::BadInput, concat("a value of type ", type_name(type), " cannot be given"));
  }
  throw not_a(text, type);
}

std::string advice_for_tensor(const std::string& text) {
  if (parse_number(text)) return concat("For a 0-dim tensor, write scalar:", text, '.');
  std::smatch sizes;
  if (std::regex_match(text, sizes, std::regex(R"(\(?([0-9]+(?:[,* ]+[0-9]+)*),?\)?)"))) {
    const std::regex gap("[,* ]+");
    return concat("Write ", std::regex_replace(sizes.str(1), gap, "x"), " for that shape, or '[",
                  std::regex_replace(sizes.str(1), gap, ","), "]' for those values.");
  }
  return "Give a shape such as 1x3x224x224, a .npy file, or values as JSON.";
}

}  // namespace

std::string type_name(const c10::TypePtr& type) {
  return std::regex_replace(type->annotation_str(), std::regex(R"(__torch__\.(\w+\.)*)"), "");
}

std::optional<std::filesystem::path> file_named_by(const std::string& text) {
  std::error_code ignored;
  const std::filesystem::path path = expand_home(text);
  return std::filesystem::exists(path, ignored) ? std::optional(path) : std::nullopt;
}

c10::IValue ValueReader::from_text(const std::string& text, const c10::TypePtr& type, const std::string& name) {
  if (const auto types = alternatives(type); !types.empty()) {
    return first_that_reads(types, [&](const c10::TypePtr& choice) { return from_text(text, choice, name); });
  }
  const bool is_tensor = type->kind() == TypeKind::TensorType;
  if (!is_tensor && !is_container(type)) return read_plain(text, type);
  if (looks_like_json(text) && !file_named_by(text)) return from_json(parse_json(text), type, name);
  if (is_tensor) return read_tensor(text, name);
  if (file_named_by(text) || lowercase(text).ends_with(".npz")) return from_file(text, type, name);
  throw not_a(text, type, R"(Give it as JSON, such as '["1x4", "a.npy"]' or '{"key": "1x4"}', or as a .npz file.)");
}

c10::IValue ValueReader::read_tensor(const std::string& text, const std::string& name) {
  if (const auto spec = parse_tensor_spec(text)) {
    sources_[name] = spec->shape.empty() ? "given" : "generated";
    return maker_.generate(*spec, name);
  }
  const bool meant_as_file = text.find_first_of("./") != std::string::npos && !parse_number(text);
  if (meant_as_file || file_named_by(text)) return from_file(text, c10::TensorType::get(), name);
  throw not_a(text, c10::TensorType::get(), advice_for_tensor(text));
}

c10::IValue ValueReader::from_file(const std::string& text, const c10::TypePtr& type, const std::string& name) {
  return from_tensors(read_tensors(expand_home(text)), type, name, text);
}

c10::IValue ValueReader::from_json(const Json& json, const c10::TypePtr& type, const std::string& name) {
  if (json.is_string()) return from_text(json.get<std::string>(), type, name);
  if (const auto types = alternatives(type); !types.empty()) {
    return first_that_reads(types, [&](const c10::TypePtr& choice) { return from_json(json, choice, name); });
  }
  if (type->kind() == TypeKind::TensorType) return tensor_from_json(json, maker_.hint(name).dtype);
  if (json.is_structured() != is_container(type) || type->kind() == TypeKind::StringType ||
      (json.is_object() && type->kind() == TypeKind::ListType)) {
    throw not_a(json.dump(), type);
  }
  if (!json.is_structured()) return read_plain(json.dump(), type);

  std::vector<std::string> keys;
  std::vector<const Json*> items;
  for (auto item = json.begin(); item != json.end(); ++item) {
    keys.push_back(json.is_object() ? item.key() : "");
    items.push_back(&*item);
  }
  return build_container(type, keys, [&](size_t index, const c10::TypePtr& item_type, const std::string& key) {
    return from_json(*items[index], item_type, concat(name, '.', key));
  });
}

c10::IValue ValueReader::from_tensors(const std::vector<NamedTensor>& tensors, const c10::TypePtr& type,
                                      const std::string& name, const std::string& file) {
  if (const auto types = alternatives(type); !types.empty()) {
    return first_that_reads(types,
                            [&](const c10::TypePtr& choice) { return from_tensors(tensors, choice, name, file); });
  }
  std::vector<std::string> keys(tensors.size());
  std::ranges::transform(tensors, keys.begin(), &NamedTensor::name);
  if (is_container(type)) {
    return build_container(type, keys, [&](size_t index, const c10::TypePtr& item_type, const std::string& key) {
      return from_tensors({tensors[index]}, item_type, concat(name, '.', key), file);
    });
  }

  const auto chosen = tensors.size() == 1 ? tensors.begin() : std::ranges::find(tensors, name, &NamedTensor::name);
  if (chosen == tensors.end()) {
    throw Error(ExitCode::BadInput,
                concat(file, " holds ", count_of(tensors.size(), "array"), ", and none is named ", name));
  }
  sources_[name] = file;
  const at::Tensor& tensor = chosen->tensor;
  if (type->kind() == TypeKind::TensorType) return tensor;
  if (tensor.numel() != 1 || type->kind() == TypeKind::StringType) throw not_a(describe_tensor(tensor), type);
  return read_plain(concat(c10::IValue(tensor.item())), type);
}

std::string ValueReader::source_of(const std::string& name) const {
  const auto found = sources_.find(name);
  return found == sources_.end() ? "given" : found->second;
}

}  // namespace mpsrun
