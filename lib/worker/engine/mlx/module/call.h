// What a handler sees of one operation: its arguments by name, as arrays or plain values.
#pragma once

#include <algorithm>
#include <set>
#include <stdexcept>
#include <string_view>
#include <unordered_map>

#include "engine/mlx/module/constants.h"
#include "engine/mlx/module/index_bounds.h"
#include "engine/mlx/module/readers.h"

namespace mpsrun::lowering {

using Ints = std::vector<int>;

// Unless the condition holds, the operation runs on libtorch's CPU, for this reason.
inline void refuse_unless(bool condition, const std::string& reason) {
  if (!condition) throw std::invalid_argument(reason);
}

inline const Tensor& item_of(const std::optional<Tensor>& item) {
  if (!item) throw std::invalid_argument("a list of tensors holds None");
  return *item;
}

inline bool is_floating(mx::Dtype dtype) { return mx::issubdtype(dtype, mx::floating); }

// ATen computes in float32 what it stores in half.
inline mx::Dtype widened(mx::Dtype dtype) { return is_floating(dtype) ? mx::float32 : dtype; }

// Counted from the front. A tensor without dimensions has one, as ATen sees it.
inline int axis_in(int axis, size_t rank) { return axis < 0 ? axis + std::max(static_cast<int>(rank), 1) : axis; }

// Of a shape with the channels second.
inline bool is_one_pixel(const mx::Shape& shape) {
  return shape.size() > 2 && std::all_of(shape.begin() + 2, shape.end(), [](int size) { return size == 1; });
}

inline mx::Shape channels_moved_last(mx::Shape shape) {
  std::rotate(shape.begin() + 1, shape.begin() + 2, shape.end());
  return shape;
}

// MLX's convolutions have the channels last. The array with them second is a view, which costs nothing unless it is
// read.
struct Lowered {
  Array array;
  std::optional<Array> channels_last{};
};

struct Requirement {
  Array holds;
  Violation violation;
};

struct Assumption {
  Array holds;
  Tensor subject;
};

// Indices that are clamped to a range, and required to lie in it.
struct BoundedIndices {
  Array given;
  std::pair<int, int> range;
  Array clamped;
};

// What the operations of one function have made so far.
struct Scope {
  Constants& constants;
  Target target;
  Readers readers{};  // None in a dry run.
  Arrays inputs{};    // Nor of these. One that the host cannot read has a placeholder here.
  std::unordered_map<int64_t, Lowered> tensors{};
  std::vector<IndexBounds> index_bounds{};
  std::vector<Requirement> requirements{};
  std::vector<BoundedIndices> bounded_indices{};
  bool may_assume = false;
  std::vector<Assumption> assumptions{};
};

// Where the schema has no "self", that name stands for the first argument. An argument that is missing or of another
// kind refuses the operation.
class Call {
 public:
  Call(const Operation& operation, Scope& scope) : operation_(operation), scope_(scope) {}

  const Operation& operation() const { return operation_; }
  const std::string& name() const { return operation_.name; }

  // Of the results.
  size_t count() const { return operation_.results.size(); }
  mx::Shape shape(size_t result = 0) const { return mlx_shape(operation_.results.at(result).shape); }
  mx::Dtype dtype() const { return mlx_dtype(operation_.results.front().dtype); }
  mx::Dtype wide_dtype() const { return widened(dtype()); }
  mx::Dtype promoted_dtype() const;

  // Whether it is there, and not None.
  bool has(std::string_view name);
  bool is_tensor(std::string_view name) { return has(name) && std::holds_alternative<Tensor>(value(name)); }
  bool is_text(std::string_view name) { return has(name) && std::holds_alternative<std::string>(value(name)); }
  const Tensor& tensor(std::string_view name) { return held<Tensor>(name); }
  const TensorList& tensors(std::string_view name) { return held<TensorList>(name); }
  const std::string& text(std::string_view name) { return held<std::string>(name); }
  const std::vector<double>& numbers(std::string_view name) { return held<std::vector<double>>(name); }
  double number(std::string_view name);
  double number_or(std::string_view name, double otherwise) { return has(name) ? number(name) : otherwise; }
  bool flag(std::string_view name) { return number_or(name, 0) != 0; }
  int integer(std::string_view name);
  int axis(std::string_view name) { return axis_in(integer(name), tensor("self").shape.size()); }

  // One integer stands for `count` of them. Empty for None.
  Ints integers(std::string_view name, size_t count = 1);

  // In its own dtype, or in this one. A number becomes an array without dimensions.
  Array array(std::string_view name) { return array(tensor(name)); }
  Array array(std::string_view name, mx::Dtype dtype);
  Array array(const Tensor& tensor) { return array(tensor, mlx_dtype(tensor.dtype)); }
  Array array(const Tensor& tensor, mx::Dtype dtype);
  Array wide(std::string_view name) { return array(name, wide_dtype()); }
  std::optional<Array> optional_array(std::string_view name, mx::Dtype dtype);

  // A weight is converted once, and any other tensor in each call.
  Array converted(const Tensor& tensor, mx::Dtype dtype, const std::string& conversion, const Conversion& convert);

  bool is_channels_last(const Tensor& tensor) const;
  Array channels_last(const Tensor& tensor, mx::Dtype dtype);

  // From now on, `array` gives each operand with the result's rank, and with the channels last. Returns false and does
  // nothing unless one is stored that way.
  bool follow_channels_last();

  Array scalar(double value) { return scalar(value, wide_dtype()); }
  Array scalar(double value, mx::Dtype dtype) { return scope_.constants.table(std::vector{value}, {}, dtype); }
  Constants& constants() { return scope_.constants; }

  Target target() const { return scope_.target; }
  const Readers& readers() const { return scope_.readers; }

  // Unless all of it is true, the call fails with this message.
  void require(const Array& condition, const std::string& message);

  // The call fails for an index out of these bounds. Those that it gives are safe to use until then.
  Array bounded(const Array& indices, int lowest, int highest);

  // Whether the handler may take this for granted. A call that shows otherwise is repeated, lowered without
  // assumptions. Only one is kept for each subject.
  // A function that never waits cannot be repeated, so there `otherwise` is a violation.
  bool assumes(const Tensor& subject, const Array& condition, const std::string& otherwise);

  // The results' shapes and dtypes say all that these do.
  void ignore(std::initializer_list<std::string_view> names) { read_.insert(names.begin(), names.end()); }
  void ignore_the_rest();

  // An argument that is not at its default, and that the handler has not looked at, may change the meaning.
  void refuse_unread_arguments() const;

 private:
  Violation violation(const std::string& message) const;
  const Argument* find(std::string_view name);
  const ArgumentValue& value(std::string_view name);

  template <class Kind>
  const Kind& held(std::string_view name) {
    const Kind* found = std::get_if<Kind>(&value(name));
    if (found == nullptr) throw std::invalid_argument("its handler does not take this kind of " + std::string(name));
    return *found;
  }

  const Operation& operation_;
  Scope& scope_;
  std::set<std::string_view> read_;
  bool follows_channels_last_ = false;
};

}  // namespace mpsrun::lowering
