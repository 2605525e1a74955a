#include "data/formats/json_values.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/view_as_complex.h>
#include <ATen/ops/view_as_real.h>

#include <charconv>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/text.h"
#include "base/wording.h"
#include "data/formats/raw.h"
#include "data/tensor/dtype.h"

namespace mpsrun {
namespace {

std::optional<double> non_finite(const Json& json) {
  if (json != "NaN" && json != "Infinity" && json != "-Infinity") return std::nullopt;
  return parse_decimal(json.get<std::string>());
}

void flatten(const Json& json, at::IntArrayRef shape, std::vector<const Json*>& numbers) {
  if (json.is_array() == shape.empty() || (json.is_array() && std::cmp_not_equal(json.size(), shape[0]))) {
    throw Error(ExitCode::BadInput, "its rows differ in length or depth");
  }
  if (json.is_array()) {
    for (const Json& item : json) flatten(item, shape.slice(1), numbers);
  } else if (json.is_number() || json.is_boolean() || non_finite(json)) {
    numbers.push_back(&json);
  } else {
    throw Error(ExitCode::BadInput, concat("a tensor holds numbers, not ", excerpt(print_json(json))));
  }
}

bool is_whole(const Json* number) {
  return number->is_number_unsigned() ? number->get<uint64_t>() <= INT64_MAX
                                      : number->is_number_integer() || number->is_boolean();
}

template <class Number>
at::Tensor gather(const std::vector<const Json*>& numbers, at::IntArrayRef shape) {
  at::Tensor tensor = at::empty(shape, c10::CppTypeToScalarType<Number>::value);
  std::ranges::transform(numbers, tensor.mutable_data_ptr<Number>(), [](const Json* number) {
    if (number->is_string()) return static_cast<Number>(non_finite(*number).value_or(0));
    return number->is_boolean() ? static_cast<Number>(number->get<bool>()) : number->get<Number>();
  });
  return tensor;
}

template <class Number>
std::string shortest_text(Number number) {
  if constexpr (std::is_same_v<Number, bool>) {
    return number ? "true" : "false";
  } else {
    if (!std::isfinite(static_cast<double>(number))) return format_number(static_cast<double>(number));
    std::array<char, 32> digits{};
    std::string text(digits.data(), std::to_chars(digits.data(), digits.data() + digits.size(), number).ptr);
    // "-0" would read back as the integer 0.
    if (std::is_floating_point_v<Number> && text.find_first_of(".e") == std::string::npos) text += ".0";
    return text;
  }
}

template <class Number>
std::vector<std::string> texts_as(const at::Tensor& tensor) {
  const at::Tensor dense = tensor.to(c10::CppTypeToScalarType<Number>::value).contiguous();
  std::vector<std::string> texts(dense.numel());
  std::transform(dense.const_data_ptr<Number>(), dense.const_data_ptr<Number>() + dense.numel(), texts.begin(),
                 shortest_text<Number>);
  return texts;
}

std::string as_json(const std::string& number) {
  return number.ends_with('N') || number.ends_with('y') ? json_string(number) : number;
}

void nest(at::IntArrayRef shape, std::vector<std::string>::const_iterator& next, std::string& text) {
  if (shape.empty()) {
    text += as_json(*next++);
    return;
  }
  text += '[';
  for (int64_t i = 0; i < shape[0]; ++i) {
    if (i > 0) text += ',';
    nest(shape.slice(1), next, text);
  }
  text += ']';
}

c10::IValue decode_tensor(const Json& entry) {
  const auto dtype = parse_dtype(entry.at("dtype").get<std::string>());
  std::vector<int64_t> shape = sizes_in(entry, "shape");
  if (!dtype) throw Error(ExitCode::BadInput, "it has the unknown dtype " + print_json(entry.at("dtype")));
  if (c10::isComplexType(*dtype)) shape.push_back(2);
  const at::Tensor values = exact_tensor_from_json(entry.at("values"));
  if (std::cmp_not_equal(values.numel(), byte_count(shape, at::kByte)))
    throw Error(ExitCode::BadInput, "its values do not fill its shape");
  const at::Tensor real = values.reshape(shape).to(c10::toRealValueType(*dtype));
  return c10::isComplexType(*dtype) ? at::view_as_complex(real) : real;
}

c10::IValue decode_plain(const Json& entry) {
  const Json value = entry.value("value", Json());
  if (value.is_null()) return {};
  if (value.is_string() && entry.at("type") != "float") return value.get<std::string>();
  if (value.is_structured()) throw Error(ExitCode::BadInput, "its value is not plain");
  return exact_tensor_from_json(value).item();
}

}  // namespace

at::Tensor in_fitting_dtype(const at::Tensor& exact, std::optional<c10::ScalarType> wanted) {
  if (wanted && (c10::isFloatingType(*wanted) || exact.to(*wanted).to(exact.scalar_type()).equal(exact))) {
    return exact.to(*wanted);
  }
  return exact.is_floating_point() || exact.numel() == 0 ? exact.to(at::kFloat) : exact;
}

at::Tensor exact_tensor_from_json(const Json& json) {
  std::vector<int64_t> shape;
  for (const Json* level = &json; level && level->is_array(); level = level->empty() ? nullptr : &level->front()) {
    shape.push_back(static_cast<int64_t>(level->size()));
  }
  std::vector<const Json*> numbers;
  flatten(json, shape, numbers);
  if (std::ranges::all_of(numbers, &Json::is_boolean)) return gather<bool>(numbers, shape);
  return std::ranges::all_of(numbers, is_whole) ? gather<int64_t>(numbers, shape) : gather<double>(numbers, shape);
}

std::vector<std::string> number_texts(const at::Tensor& tensor) {
  if (tensor.is_complex()) return number_texts(at::view_as_real(tensor.resolve_conj()));
  if (tensor.scalar_type() == at::kBool) return texts_as<bool>(tensor);
  if (tensor.scalar_type() == at::kDouble) return texts_as<double>(tensor);
  if (tensor.scalar_type() == at::kUInt64) return texts_as<uint64_t>(tensor);
  return tensor.is_floating_point() ? texts_as<float>(tensor) : texts_as<int64_t>(tensor);
}

std::string json_members(const Leaf& leaf) {
  const c10::IValue& value = leaf.value;
  const std::string name = R"("name":)" + json_string(leaf.name);
  if (value.isTensor()) {
    return concat(name, R"(,"shape":)", print_json(value.toTensor().sizes().vec()), R"(,"dtype":")",
                  dtype_name(value.toTensor().scalar_type()), '"');
  }
  if (value.isNone()) return name + R"(,"type":"None")";
  std::string text = json_string(value.isString() ? value.toStringRef() : concat(value));
  if (value.isBool()) text = shortest_text(value.toBool());
  if (value.isInt()) text = shortest_text(value.toInt());
  if (value.isDouble()) text = as_json(shortest_text(value.toDouble()));
  return concat(name, R"(,"type":)", json_string(value.type()->annotation_str()), R"(,"value":)", text);
}

std::string json_values(const at::Tensor& tensor) {
  std::vector<int64_t> shape = tensor.sizes().vec();
  if (tensor.is_complex()) shape.push_back(2);
  const std::vector<std::string> numbers = number_texts(tensor);
  auto next = numbers.begin();
  std::string text;
  nest(shape, next, text);
  return text;
}

std::string encode_json(const Leaves& leaves, const std::string& answer) {
  std::vector<std::string> entries;
  for (const Leaf& leaf : leaves) {
    entries.push_back(concat('{', json_members(leaf),
                             leaf.value.isTensor() ? R"(,"values":)" + json_values(leaf.value.toTensor()) : "", '}'));
  }
  return concat(R"({"schema":1,)", answer.empty() ? "" : concat(R"("answer":)", answer, ','), R"("outputs":[)", '\n',
                join(entries, ",\n"), "\n]}\n");
}

bool is_saved_outputs(const Json& json) {
  return json.is_object() && json.contains("schema") && json.contains("outputs");
}

Leaves decode_saved_outputs(const Json& json) {
  Leaves leaves;
  try {
    for (const Json& entry : json.at("outputs")) {
      const auto name = entry.at("name").get<std::string>();
      leaves.push_back(
          {name, about(name, [&] { return entry.contains("shape") ? decode_tensor(entry) : decode_plain(entry); })});
    }
  } catch (const Json::exception& error) {
    throw Error(ExitCode::BadInput, concat("it is not what -o writes: ", error.what()));
  }
  return leaves;
}

}  // namespace mpsrun
