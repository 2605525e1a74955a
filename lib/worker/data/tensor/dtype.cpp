#include "data/tensor/dtype.h"

#include <limits>
#include <map>

#include "base/text.h"
#include "base/wording.h"

namespace mpsrun {
namespace {

template <class Query>
double query_limits(c10::ScalarType dtype, const Query& query) {
  switch (c10::toRealValueType(dtype)) {
    case at::kDouble: return query(std::numeric_limits<double>());
    case at::kHalf: return query(std::numeric_limits<at::Half>());
    case at::kBFloat16: return query(std::numeric_limits<at::BFloat16>());
    case at::kFloat8_e4m3fn: return query(std::numeric_limits<at::Float8_e4m3fn>());
    case at::kFloat8_e5m2: return query(std::numeric_limits<at::Float8_e5m2>());
    default: return query(std::numeric_limits<float>());
  }
}

}  // namespace

std::string dtype_name(c10::ScalarType dtype) { return std::string(c10::getDtypeNames(dtype).first); }

std::optional<c10::ScalarType> parse_dtype(std::string_view name) {
  static const std::map<std::string, c10::ScalarType> dtypes = [] {
    std::map<std::string, c10::ScalarType> names{{"fp16", at::kHalf}, {"bf16", at::kBFloat16}, {"fp32", at::kFloat}};
    for (const auto dtype : {at::kFloat, at::kDouble, at::kHalf, at::kBFloat16, at::kLong, at::kInt, at::kShort,
                             at::kChar, at::kByte, at::kBool, at::kComplexFloat, at::kComplexDouble, at::kUInt16,
                             at::kUInt32, at::kUInt64, at::kFloat8_e4m3fn, at::kFloat8_e5m2}) {
      const auto [current, legacy] = c10::getDtypeNames(dtype);
      names.emplace(current, dtype);
      if (!legacy.empty()) names.emplace(legacy, dtype);
    }
    return names;
  }();
  if (name.starts_with("torch.")) name.remove_prefix(6);
  const auto found = dtypes.find(lowercase(name));
  return found == dtypes.end() ? std::nullopt : std::optional(found->second);
}

std::optional<c10::Scalar> parse_number(const std::string& text) {
  if (const auto integer = parse_integer(text)) return *integer;
  const auto decimal = parse_decimal(trim(text));
  return decimal ? std::optional<c10::Scalar>(*decimal) : std::nullopt;
}

std::string describe_tensor(const at::Tensor& tensor) {
  return concat(dtype_name(tensor.scalar_type()), ' ', format_shape(tensor.sizes().vec()));
}

double largest_value(c10::ScalarType dtype) {
  return query_limits(dtype, [](auto limits) { return static_cast<double>(limits.max()); });
}

double epsilon(c10::ScalarType dtype) {
  return query_limits(dtype, [](auto limits) { return static_cast<double>(limits.epsilon()); });
}

bool is_float64(const at::Tensor& tensor) { return is_float64(tensor.scalar_type()); }

bool is_half(const at::Tensor& tensor) {
  return tensor.defined() && (tensor.scalar_type() == at::kHalf || tensor.scalar_type() == at::kBFloat16);
}

}  // namespace mpsrun
