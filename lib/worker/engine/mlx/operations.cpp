#include "engine/mlx/operations.h"

#include <ATen/ops/result_type.h>

#include <climits>

#include "base/text.h"
#include "data/tensor/dtype.h"
#include "engine/mlx/arrays.h"
#include "graph/ir/operator_kinds.h"
#include "graph/ir/source_lines.h"

namespace mpsrun {
namespace {

using lowering::ArgumentValue;

// While the original lives, no other tensor can have its address.
struct ConstantElements {
  at::Tensor original;
  at::Tensor elements;          // In row-major order, unless MLX has them already.
  lowering::ArrayHandle array;  // If it has.
};

lowering::TensorList lowered_list(const c10::IValue& list, const TensorLowering& lower) {
  lowering::TensorList items;
  for (const c10::IValue& item : list.toListRef()) {
    if (item.isNone() || (item.isTensor() && !item.toTensor().defined())) {
      items.emplace_back();
      continue;
    }
    const ArgumentValue lowered = item.isTensor() ? lower(item.toTensor()) : ArgumentValue();
    if (!std::holds_alternative<lowering::Tensor>(lowered)) throw std::invalid_argument("MLX takes no such list");
    items.emplace_back(std::get<lowering::Tensor>(lowered));
  }
  return items;
}

ArgumentValue lowered_value(const c10::IValue& value, const TensorLowering& lower) {
  if (value.isNone() || value.isDevice()) return {};
  if (value.isTensor()) return value.toTensor().defined() ? lower(value.toTensor()) : ArgumentValue();
  if (value.isBool()) return value.toBool();
  if (value.isInt()) return value.toInt();
  if (value.isDouble()) return value.toDouble();
  if (value.isString()) return value.toStringRef();
  if (value.isIntList()) return value.toIntVector();
  if (value.isDoubleList()) return value.toDoubleVector();
  if (value.isList()) return lowered_list(value, lower);
  throw std::invalid_argument("MLX takes no " + value.type()->repr_str());
}

bool has_default_value(const c10::Argument& parameter, const c10::IValue& value) {
  const std::optional<c10::IValue>& usual = parameter.default_value();
  if (value.isNone() || (value.isTensor() && !value.toTensor().defined())) return true;
  return usual && tensors_in(value).empty() && exact_text(*usual) == exact_text(value);
}

std::optional<lowering::Dtype> promoted_dtype_of(const Stack& arguments) {
  if (arguments.size() < 2 || !arguments[0].isTensor()) return std::nullopt;
  const at::Tensor& first = arguments[0].toTensor();
  const c10::IValue& second = arguments[1];
  if (second.isScalar()) return lowered_dtype(at::result_type(first, second.toScalar()));
  if (second.isTensor() && second.toTensor().defined()) return lowered_dtype(at::result_type(first, second.toTensor()));
  return std::nullopt;
}

}  // namespace

std::optional<lowering::Dtype> lowered_dtype(c10::ScalarType dtype) {
  using lowering::Dtype;
  static const std::map<c10::ScalarType, Dtype> dtypes{
      {at::kBool, Dtype::Bool},    {at::kByte, Dtype::UInt8},        {at::kChar, Dtype::Int8},
      {at::kShort, Dtype::Int16},  {at::kInt, Dtype::Int32},         {at::kLong, Dtype::Int64},
      {at::kHalf, Dtype::Float16}, {at::kBFloat16, Dtype::BFloat16}, {at::kFloat, Dtype::Float32}};
  return dtypes.contains(dtype) ? std::optional(dtypes.at(dtype)) : std::nullopt;
}

std::string objection_to_tensor(const at::Tensor& tensor) {
  if (tensor.layout() != at::kStrided || tensor.is_nested() || !tensor.is_cpu()) return "MLX has only dense tensors";
  if (!lowered_dtype(tensor.scalar_type())) return "mpsrun gives MLX no " + dtype_name(tensor.scalar_type());
  return tensor.numel() > INT_MAX ? "a tensor has more elements than MLX counts" : "";
}

lowering::Tensor lowered_variable(const at::Tensor& tensor, int64_t id) {
  return {id, tensor.sizes().vec(), lowered_dtype(tensor.scalar_type()).value_or(lowering::Dtype::Float32)};
}

lowering::Tensor lowered_constant(const at::Tensor& tensor) {
  static std::map<std::string, std::weak_ptr<ConstantElements>> copies;
  const std::string key = concat(tensor.const_data_ptr(), describe_tensor(tensor), tensor.strides(), tensor.is_neg());
  std::shared_ptr<ConstantElements> copy = copies[key].lock();
  if (!copy) {
    std::erase_if(copies, [](const auto& entry) { return entry.second.expired(); });
    const at::Tensor original = tensor.alias();  // A plan may move the tensor itself to other memory.
    const lowering::ArrayHandle array = array_of_weight(original);
    const at::Tensor elements = array ? at::Tensor() : original.resolve_neg().contiguous();
    copies[key] = copy = std::make_shared<ConstantElements>(ConstantElements{original, elements, array});
  }
  lowering::Tensor lowered = lowered_variable(tensor, 0);
  // An empty tensor has no address, and without one would pass for a variable.
  const bool has_address = !copy->array && tensor.numel() > 0;
  lowered.constant = std::shared_ptr<void>(copy, has_address ? copy->elements.data_ptr() : copy.get());
  lowered.array = copy->array;
  return lowered;
}

lowering::Operation operation_for(const Node& node, const Stack& arguments, const TensorLowering& lower) {
  lowering::Operation operation{
      .name = OperatorNames::plain_name(node), .arguments = {}, .results = {}, .where = where_of(node)};
  for (size_t i = 0; i < arguments.size(); ++i) {
    const c10::Argument& parameter = node.schema().arguments()[i];
    operation.arguments.push_back(
        {parameter.name(), lowered_value(arguments[i], lower), has_default_value(parameter, arguments[i])});
  }
  operation.promoted_dtype = promoted_dtype_of(arguments);
  return operation;
}

}  // namespace mpsrun
