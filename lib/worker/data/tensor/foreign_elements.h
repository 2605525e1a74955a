// A tensor whose elements another library holds, as MLX does. To libtorch it is a meta tensor, so nothing can read it
// by accident.
#pragma once

#include "data/tensor/storage.h"

namespace mpsrun {

class ForeignElements {
 public:
  virtual ~ForeignElements() = default;

  // A new tensor on the CPU, with the layout of `like`. It waits until they are computed.
  virtual at::Tensor download(const at::Tensor& like) const = 0;
};

// Null for a tensor of libtorch's own.
inline ForeignElements* foreign_elements_of(const at::Tensor& tensor) {
  const auto* owner = attached<std::shared_ptr<ForeignElements>>(tensor);
  return owner != nullptr ? owner->get() : nullptr;
}

// The tensor itself if it is there already.
inline at::Tensor on_cpu(const at::Tensor& tensor) {
  const ForeignElements* elements = foreign_elements_of(tensor);
  return elements != nullptr ? elements->download(tensor) : tensor.cpu();
}

inline at::Tensor copy_on_cpu(const at::Tensor& tensor) { return tensor.is_cpu() ? tensor.clone() : on_cpu(tensor); }

}  // namespace mpsrun
