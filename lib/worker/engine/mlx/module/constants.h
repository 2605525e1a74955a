// The weights, numbers and tables of one compiled function, each converted once.
#pragma once

#include <functional>
#include <map>

#include "engine/mlx/module/library.h"
#include "engine/mlx/module/primitives.h"

namespace mpsrun::lowering {

using Conversion = std::function<Array(const Array&)>;

mx::Dtype mlx_dtype(Dtype dtype);
mx::Shape mlx_shape(const std::vector<int64_t>& sizes);
size_t element_count(const Tensor& tensor);

// An array that stands for a tensor, and is never evaluated.
Array placeholder_for(const Tensor& tensor);

// It may read the host's memory in place.
Array array_of_constant(const Tensor& tensor);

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

 private:
  struct Stored {
    std::shared_ptr<void> source;  // While this lives, no other weight can have its address.
    Array array;
  };

  static std::string key_of(const mx::Shape& shape, mx::Dtype dtype, const std::string& content);
  Array find_or_make(const std::string& key, const std::shared_ptr<void>& source, const std::function<Array()>& make);

  bool is_dry_run_;
  std::vector<std::shared_ptr<Stored>> stored_;
  std::map<std::string, Array> given_;
};

}  // namespace mpsrun::lowering
