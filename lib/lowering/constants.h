// The weights, numbers and tables of one compiled function, each converted once.
#pragma once

#include <mlx/ops.h>

#include <functional>
#include <map>

#include "lowering/library.h"

namespace mpsrun::lowering {

namespace mx = mlx::core;
using Array = mx::array;
using Arrays = std::vector<Array>;
using Conversion = std::function<Array(const Array&)>;

mx::Dtype mlx_dtype(Dtype dtype);
mx::Shape mlx_shape(const std::vector<int64_t>& sizes);

// An array that stands for a tensor, and is never evaluated.
Array placeholder_for(const Tensor& tensor);

// It may read the memory in place, so that must outlive it.
Array array_over(void* elements, const Tensor& tensor);

// They reach the function as inputs. MLX would write a number that it captured into a kernel's source, to seven digits,
// and compile that kernel anew for each value.
class Constants {
 public:
  explicit Constants(bool is_dry_run) : is_dry_run_(is_dry_run) {}

  // `conversion` names what `convert` does. Functions for other shapes share the result.
  Array weight(const Tensor& tensor, const std::string& conversion, const Conversion& convert);

  template <class Element>
  Array table(const std::vector<Element>& elements, const mx::Shape& shape, mx::Dtype dtype) {
    std::string key = key_of(shape, dtype, std::is_integral_v<Element> ? "integers" : "numbers");
    key.append(reinterpret_cast<const char*>(elements.data()), elements.size() * sizeof(Element));
    return find_or_make(key, nullptr, [&] { return Array(elements.begin(), shape, dtype); });
  }

  // Those that were asked for so far.
  Arrays all() const;

  // From now on, these stand for them.
  void stand_in(Arrays arrays) { stand_ins_ = std::move(arrays); }

 private:
  struct Stored {
    std::shared_ptr<void> source;  // While this lives, no other weight can have its address.
    Array array;
  };

  static std::string key_of(const mx::Shape& shape, mx::Dtype dtype, const std::string& content);
  Array find_or_make(const std::string& key, const std::shared_ptr<void>& source, const std::function<Array()>& make);

  bool is_dry_run_;
  std::map<std::string, size_t> positions_;
  std::vector<std::shared_ptr<Stored>> stored_;
  Arrays stand_ins_;
};

}  // namespace mpsrun::lowering
