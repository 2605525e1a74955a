#include "values/json_tensor.h"

#include <ATen/ops/tensor.h>

#include <nlohmann/json.hpp>

#include "protocol/error.h"
#include "protocol/text.h"

namespace mpsrun {
namespace {

using Json = nlohmann::ordered_json;

void flatten(const Json& json, at::IntArrayRef shape, std::vector<const Json*>& numbers) {
  if (json.is_array() == shape.empty() || (json.is_array() && std::cmp_not_equal(json.size(), shape[0]))) {
    throw Error(ExitCode::BadInput, "its rows differ in length or depth");
  }
  if (json.is_array()) {
    for (const Json& item : json) flatten(item, shape.slice(1), numbers);
  } else if (json.is_number() || json.is_boolean()) {
    numbers.push_back(&json);
  } else {
    throw Error(ExitCode::BadInput, concat("a tensor holds numbers, not ", json.dump()));
  }
}

bool is_whole(const Json* number) {
  return number->is_number_unsigned() ? number->get<uint64_t>() <= INT64_MAX : !number->is_number_float();
}

template <class Number>
at::Tensor gather(const std::vector<const Json*>& numbers) {
  std::vector<Number> values(numbers.size());
  std::ranges::transform(numbers, values.begin(), [](const Json* number) {
    return number->is_boolean() ? static_cast<Number>(number->get<bool>()) : number->get<Number>();
  });
  return at::tensor(values, c10::CppTypeToScalarType<Number>::value);
}

}  // namespace

at::Tensor tensor_from_json(const Json& json, std::optional<c10::ScalarType> wanted) {
  std::vector<int64_t> shape;
  for (const Json* level = &json; level && level->is_array(); level = level->empty() ? nullptr : &level->front()) {
    shape.push_back(static_cast<int64_t>(level->size()));
  }
  std::vector<const Json*> numbers;
  flatten(json, shape, numbers);

  const bool whole = std::ranges::all_of(numbers, is_whole);
  const at::Tensor exact = (whole ? gather<int64_t>(numbers) : gather<double>(numbers)).reshape(shape);
  if (wanted && (c10::isFloatingType(*wanted) || exact.to(*wanted).to(exact.scalar_type()).equal(exact))) {
    return exact.to(*wanted);
  }
  if (!whole || numbers.empty()) return exact.to(at::kFloat);
  return std::ranges::all_of(numbers, [](const Json* number) { return number->is_boolean(); }) ? exact.to(at::kBool)
                                                                                               : exact;
}

}  // namespace mpsrun
