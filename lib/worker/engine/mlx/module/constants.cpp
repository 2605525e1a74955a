#include "engine/mlx/module/constants.h"

#include <mlx/transforms.h>

#include <array>
#include <numeric>
#include <sstream>

#include "engine/mlx/module/device_arrays.h"

namespace mpsrun::lowering {
namespace {

// MLX would write a lone number into a fused kernel's source, to seven digits, and compile that kernel anew for each
// value. It leaves a part of a longer array alone.
Array kept_out_of_kernels(const Array& constant) {
  if (constant.size() != 1) return constant;
  const Array repeated = mx::contiguous(mx::broadcast_to(mx::flatten(constant), {16}));
  return mx::reshape(mx::slice(repeated, {0}, {1}), constant.shape());
}

}  // namespace

mx::Dtype mlx_dtype(Dtype dtype) {
  constexpr std::array dtypes{mx::bool_, mx::uint8,   mx::int8,     mx::int16,  mx::int32,
                              mx::int64, mx::float16, mx::bfloat16, mx::float32};
  return dtypes.at(static_cast<size_t>(dtype));
}

mx::Shape mlx_shape(const std::vector<int64_t>& sizes) {
  mx::Shape shape;
  for (const int64_t size : sizes) shape.push_back(static_cast<int>(size));
  return shape;
}

size_t element_count(const Tensor& tensor) {
  return std::accumulate(tensor.shape.begin(), tensor.shape.end(), size_t{1}, std::multiplies());
}

Array placeholder_for(const Tensor& tensor) { return {mlx_shape(tensor.shape), mlx_dtype(tensor.dtype), nullptr, {}}; }

Array array_of_constant(const Tensor& tensor) {
  if (tensor.array) return array_behind(tensor.array);
  return Array(tensor.constant.get(), mlx_shape(tensor.shape), mlx_dtype(tensor.dtype),
               [held = tensor.constant](void* /*elements*/) {});
}

Array Constants::weight(const Tensor& tensor, const std::string& conversion, const Conversion& convert) {
  if (is_dry_run_) return convert(placeholder_for(tensor));
  std::ostringstream content;
  content << tensor.constant.get() << ' ' << conversion;
  return find_or_make(key_of(mlx_shape(tensor.shape), mlx_dtype(tensor.dtype), content.str()), tensor.constant, [&] {
    // While this is held, MLX cannot take the host's memory for a result.
    const Array source = array_of_constant(tensor);
    Array converted = convert(source);
    mx::eval(converted);
    // A part of a stacked weight stays a view, and so does a transpose that a product can read.
    if (converted.flags().row_contiguous || converted.id() == source.id()) return converted;
    converted = mx::contiguous(converted);
    mx::eval(converted);
    return converted;
  });
}

std::string Constants::key_of(const mx::Shape& shape, mx::Dtype dtype, const std::string& content) {
  std::ostringstream key;
  key << dtype << ' ';
  for (const int size : shape) key << size << 'x';
  return key.str() + ' ' + content;
}

Array Constants::find_or_make(const std::string& key, const std::shared_ptr<void>& source,
                              const std::function<Array()>& make) {
  if (is_dry_run_) return make();
  if (const auto known = given_.find(key); known != given_.end()) return known->second;

  static std::map<std::string, std::weak_ptr<Stored>> of_all_functions;
  if (stored_.empty()) std::erase_if(of_all_functions, [](const auto& entry) { return entry.second.expired(); });
  std::shared_ptr<Stored> stored = of_all_functions[key].lock();
  if (!stored) of_all_functions[key] = stored = std::make_shared<Stored>(Stored{source, make()});
  stored_.push_back(stored);
  return given_.emplace(key, kept_out_of_kernels(stored->array)).first->second;
}

}  // namespace mpsrun::lowering
