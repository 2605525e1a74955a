#include "lowering/constants.h"

#include <mlx/transforms.h>

#include <array>
#include <sstream>

namespace mpsrun::lowering {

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

Array placeholder_for(const Tensor& tensor) { return mx::zeros(mlx_shape(tensor.shape), mlx_dtype(tensor.dtype)); }

Array array_over(void* elements, const Tensor& tensor) {
  return Array(elements, mlx_shape(tensor.shape), mlx_dtype(tensor.dtype), [](void* /*elements*/) {});
}

Array Constants::weight(const Tensor& tensor, const std::string& conversion, const Conversion& convert) {
  if (is_dry_run_) return convert(placeholder_for(tensor));
  std::ostringstream content;
  content << tensor.constant.get() << ' ' << conversion;
  return find_or_make(key_of(mlx_shape(tensor.shape), mlx_dtype(tensor.dtype), content.str()), tensor.constant, [&] {
    // While this is held, MLX cannot take the host's memory for a result.
    const Array source = array_over(tensor.constant.get(), tensor);
    Array converted = mx::contiguous(convert(source));
    mx::eval(converted);
    return converted;
  });
}

Arrays Constants::all() const {
  Arrays arrays;
  arrays.reserve(stored_.size());
  for (const auto& stored : stored_) arrays.push_back(stored->array);
  return arrays;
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
  const auto [position, is_new] = positions_.try_emplace(key, stored_.size());
  if (!is_new) return stand_ins_.empty() ? stored_.at(position->second)->array : stand_ins_.at(position->second);

  static std::map<std::string, std::weak_ptr<Stored>> of_all_functions;
  if (stored_.empty()) std::erase_if(of_all_functions, [](const auto& entry) { return entry.second.expired(); });
  std::shared_ptr<Stored> stored = of_all_functions[key].lock();
  if (!stored) of_all_functions[key] = stored = std::make_shared<Stored>(Stored{source, make()});
  return stored_.emplace_back(stored)->array;
}

}  // namespace mpsrun::lowering
