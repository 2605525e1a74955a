#include "engine/mlx/module/call.h"

#include <algorithm>
#include <climits>
#include <sstream>

namespace mpsrun::lowering {
namespace {

// A slice's end may be the largest int64.
int saturated(int64_t value) { return static_cast<int>(std::clamp<int64_t>(value, -INT_MAX, INT_MAX)); }

Array with_channels_last(const Array& array, size_t rank) {
  if (array.ndim() == 0) return array;
  mx::Shape shape(rank - array.ndim(), 1);
  for (const int size : array.shape()) shape.push_back(size);
  return mx::moveaxis(mx::reshape(array, shape), 1, -1);
}

}  // namespace

const Argument* Call::find(std::string_view name) {
  const std::vector<Argument>& arguments = operation_.arguments;
  auto found = std::ranges::find(arguments, name, &Argument::name);
  if (found == arguments.end() && name == "self") found = arguments.begin();
  if (found == arguments.end()) return nullptr;
  read_.insert(found->name);
  return &*found;
}

const ArgumentValue& Call::value(std::string_view name) {
  const Argument* argument = find(name);
  if (argument == nullptr) throw std::invalid_argument("its handler needs the argument " + std::string(name));
  return argument->value;
}

bool Call::has(std::string_view name) {
  const Argument* argument = find(name);
  return argument != nullptr && !std::holds_alternative<std::monostate>(argument->value);
}

mx::Dtype Call::promoted_dtype() const {
  if (!operation_.promoted_dtype) throw std::invalid_argument("it compares in a dtype that MLX lacks");
  return mlx_dtype(*operation_.promoted_dtype);
}

double Call::number(std::string_view name) {
  if (const auto* whole = std::get_if<int64_t>(&value(name))) return static_cast<double>(*whole);
  if (const auto* truth = std::get_if<bool>(&value(name))) return *truth ? 1 : 0;
  return held<double>(name);
}

int Call::integer(std::string_view name) { return saturated(held<int64_t>(name)); }

Ints Call::integers(std::string_view name, size_t count) {
  if (!has(name)) return {};
  if (std::holds_alternative<int64_t>(value(name))) return Ints(count, integer(name));
  Ints all;
  for (const int64_t item : held<std::vector<int64_t>>(name)) all.push_back(saturated(item));
  return all.size() == 1 ? Ints(count, all.front()) : all;
}

Array Call::array(std::string_view name, mx::Dtype dtype) {
  if (is_tensor(name)) return array(tensor(name), dtype);
  // A double cannot hold every int64.
  if (const auto* whole = std::get_if<int64_t>(&value(name))) return constants().table(std::vector{*whole}, {}, dtype);
  return scalar(number(name), dtype);
}

Array Call::array(const Tensor& tensor, mx::Dtype dtype) {
  if (!follows_channels_last_) return converted(tensor, dtype, "as it is", [](const Array& array) { return array; });
  const size_t rank = shape().size();
  if (tensor.shape.size() == rank) return channels_last(tensor, dtype);
  return converted(tensor, dtype, "channels last of " + std::to_string(rank),
                   [&](const Array& array) { return with_channels_last(array, rank); });
}

std::optional<Array> Call::optional_array(std::string_view name, mx::Dtype dtype) {
  return has(name) ? std::optional(array(name, dtype)) : std::nullopt;
}

Array Call::converted(const Tensor& tensor, mx::Dtype dtype, const std::string& conversion, const Conversion& convert) {
  refuse_unless(std::ranges::count(tensor.shape, 0) == 0, "an operand is empty");
  const auto cast_and_convert = [&](const Array& array) { return convert(mx::astype(array, dtype)); };
  if (!tensor.constant) return cast_and_convert(scope_.tensors.at(tensor.id).array);
  std::ostringstream both;
  both << dtype << ", " << conversion;
  return constants().weight(tensor, both.str(), cast_and_convert);
}

bool Call::is_channels_last(const Tensor& tensor) const {
  return !tensor.constant && scope_.tensors.at(tensor.id).channels_last.has_value();
}

Array Call::channels_last(const Tensor& tensor, mx::Dtype dtype) {
  const auto stored = tensor.constant ? std::nullopt : scope_.tensors.at(tensor.id).channels_last;
  if (stored) return mx::astype(*stored, dtype);
  return converted(tensor, dtype, "channels last", [](const Array& array) { return mx::moveaxis(array, 1, -1); });
}

bool Call::follow_channels_last() {
  const size_t rank = shape().size();
  const auto leads = [&](const std::optional<Tensor>& tensor) {
    if (!tensor || tensor->shape.size() != rank || !is_channels_last(*tensor)) return false;
    // One pixel does not decide the layout of many.
    return !is_one_pixel(mlx_shape(tensor->shape)) || is_one_pixel(shape());
  };
  follows_channels_last_ = std::ranges::any_of(operation_.arguments, [&](const Argument& argument) {
    if (const auto* list = std::get_if<TensorList>(&argument.value)) return std::ranges::any_of(*list, leads);
    return std::holds_alternative<Tensor>(argument.value) && leads(std::get<Tensor>(argument.value));
  });
  return follows_channels_last_;
}

Violation Call::violation(const std::string& message) const {
  return {message + ", in aten::" + name(), operation_.where};
}

void Call::require(const Array& condition, const std::string& message) {
  scope_.requirements.push_back({mx::all(condition, true), violation(message)});
}

Array Call::bounded(const Array& indices, int lowest, int highest) {
  const std::string message = "an index is out of range";
  if (const auto input = input_behind(indices, scope_.inputs)) {
    scope_.index_bounds.push_back({*input, lowest, highest, violation(message)});
    return indices;
  }
  // Each layer of a decoder writes at the same positions.
  for (const BoundedIndices& known : scope_.bounded_indices) {
    if (known.given.id() == indices.id() && known.range == std::pair(lowest, highest)) return known.clamped;
  }
  Array clamped = mx::minimum(mx::maximum(indices, scalar(lowest, indices.dtype())), scalar(highest, indices.dtype()));
  require(clamped == indices, message);
  scope_.bounded_indices.push_back({indices, {lowest, highest}, clamped});
  return clamped;
}

bool Call::assumes(const Tensor& subject, const Array& condition, const std::string& otherwise) {
  const bool is_required = scope_.target.never_waits;
  if (!scope_.may_assume && !is_required) return false;
  if (std::ranges::count(scope_.assumptions, subject, &Assumption::subject) > 0) return true;
  scope_.assumptions.push_back({mx::all(condition, true), subject});
  if (is_required) require(scope_.assumptions.back().holds, otherwise);
  return true;
}

void Call::ignore_the_rest() {
  for (const Argument& argument : operation_.arguments) read_.insert(argument.name);
}

void Call::refuse_unread_arguments() const {
  // They choose among libtorch's kernels, matter only to training, or show in the results' dtypes.
  static const std::set<std::string_view> idle{
      "allow_tf32",         "benchmark", "cudnn_enable",  "cudnn_enabled", "deterministic", "device",      "dtype",
      "half_to_float",      "layout",    "memory_format", "momentum",      "non_blocking",  "padding_idx", "pin_memory",
      "scale_grad_by_freq", "sparse",    "sparse_grad"};
  for (const Argument& argument : operation_.arguments) {
    refuse_unless(argument.is_default || read_.contains(argument.name) || idle.contains(argument.name),
                  "its handler does not take the argument " + argument.name);
  }
}

}  // namespace mpsrun::lowering
