#include "device/mps_rules.h"

#include <ATen/core/Tensor.h>

#include <map>
#include <set>

#include "device/operators/list.h"
#include "formats/dtype.h"
#include "protocol/text.h"

namespace mpsrun::mps_rules {
namespace {

using Arguments = c10::ArrayRef<c10::IValue>;
using Limit = std::optional<std::string> (*)(Arguments);

std::optional<std::string> sizes_must_divide(Arguments arguments) {
  const std::vector<int64_t> target = arguments[1].toIntVector();
  const at::IntArrayRef sizes = arguments[0].toTensor().sizes();
  if (sizes.size() < target.size()) return std::nullopt;
  const std::vector<int64_t> source = sizes.slice(sizes.size() - target.size()).vec();
  bool shrinks_evenly = true;
  bool grows_evenly = true;
  for (size_t i = 0; i < target.size(); ++i) {
    if (source[i] == 0 || target[i] == 0) return std::nullopt;
    shrinks_evenly = shrinks_evenly && source[i] % target[i] == 0;
    grows_evenly = grows_evenly && target[i] % source[i] == 0;
  }
  if (shrinks_evenly || grows_evenly) return std::nullopt;
  return concat("adaptive pooling on MPS needs sizes that divide, not ", format_shape(source), " to ",
                format_shape(target));
}

std::optional<std::string> must_be_floating(Arguments arguments) {
  const c10::ScalarType dtype = arguments[0].toTensor().scalar_type();
  if (!c10::isIntegralType(dtype, true)) return std::nullopt;
  return concat("MPS has no ", dtype_name(dtype), " convolution or linear layer");
}

std::optional<std::string> convolution_limits(Arguments arguments) {
  const at::Tensor& weight = arguments[1].toTensor();
  const bool transposed = arguments[6].toBool();
  if (transposed && weight.dim() == 5 && c10::isReducedFloatingType(weight.scalar_type())) {
    return concat("MPS has no ", dtype_name(weight.scalar_type()), " conv_transpose3d");
  }
  return must_be_floating(arguments);
}

bool is_adaptive_max_pool(const std::string& name) {
  return name == "aten::adaptive_max_pool1d" || name == "aten::adaptive_max_pool2d";
}

}  // namespace

bool holds(c10::ScalarType dtype) {
  return dtype != at::kDouble && dtype != at::kComplexDouble && !c10::isQIntType(dtype) && !c10::isFloat8Type(dtype);
}

bool lacks_kernel(const c10::FunctionSchema& schema) {
  static const std::set<std::string> missing = [] {
    const std::vector<std::string> names = split(operators_missing_on_mps, '\n');
    return std::set<std::string>(names.begin(), names.end());
  }();
  const bool built_in = schema.name().starts_with("aten::") || schema.name().starts_with("prim::");
  return !built_in || missing.contains(c10::toString(schema.operator_name()));
}

bool can_be_silently_wrong(const c10::FunctionSchema& schema) { return is_adaptive_max_pool(schema.name()); }

std::optional<std::string> broken_limit(const c10::FunctionSchema& schema, Arguments arguments) {
  static const std::map<std::string, Limit> limits{{"aten::_adaptive_avg_pool2d", sizes_must_divide},
                                                   {"aten::adaptive_avg_pool2d", sizes_must_divide},
                                                   {"aten::adaptive_max_pool1d", sizes_must_divide},
                                                   {"aten::adaptive_max_pool2d", sizes_must_divide},
                                                   {"aten::_convolution", convolution_limits},
                                                   {"aten::convolution", convolution_limits},
                                                   {"aten::linear", must_be_floating}};
  const auto limit = limits.find(schema.name());
  return limit == limits.end() ? std::nullopt : limit->second(arguments);
}

bool argument_must_stay_on_host(const c10::FunctionSchema& schema, size_t index) {
  const std::string& name = schema.arguments()[index].name();
  return name == "batch_sizes" || name == "tensor_indices_or_sections" ||
         (name == "lengths" && schema.name() == "aten::_pack_padded_sequence");
}

bool result_is_on_host(const c10::FunctionSchema& schema, size_t index) {
  const std::string& name = schema.name();
  if (name == "aten::_pack_padded_sequence" || name == "aten::_pad_packed_sequence") return index == 1;
  return name == "aten::_shape_as_tensor" || name == "prim::NumToTensor";
}

bool takes_host_scalar(const c10::FunctionSchema& schema, size_t index) {
  static const std::set<std::string> arithmetic{"aten::add", "aten::sub", "aten::mul", "aten::div", "aten::rsub"};
  const std::string& name = schema.name();
  const bool in_place = name.ends_with('_');
  return index < 2 && !(in_place && index == 0) &&
         arithmetic.contains(name.substr(0, name.size() - (in_place ? 1 : 0)));
}

}  // namespace mpsrun::mps_rules
