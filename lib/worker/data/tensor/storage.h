// The memory that tensors share.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/ops/empty.h>

namespace mpsrun {

// Equal for the views of one storage. Null for a tensor that has none, such as a sparse one.
inline const void* storage_of(const at::Tensor& tensor) {
  return tensor.has_storage() ? tensor.storage().unsafeGetStorageImpl() : nullptr;
}

// All of the storage under this view, in one dimension.
inline at::Tensor whole_storage(const at::Tensor& view) { return at::empty({0}, view.options()).set_(view.storage()); }

}  // namespace mpsrun
