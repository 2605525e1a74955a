// The memory that tensors share.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/ops/empty.h>

#include <algorithm>
#include <set>

namespace mpsrun {

// Equal for the views of one storage. Null for a tensor that has none, such as a sparse one.
inline const void* storage_of(const at::Tensor& tensor) {
  return tensor.has_storage() ? tensor.storage().unsafeGetStorageImpl() : nullptr;
}

// Whether a write to any element of these tensors shows in no other.
inline bool are_apart(const std::vector<at::Tensor>& tensors) {
  std::set<const void*> storages{nullptr};
  return std::ranges::all_of(tensors, [&](const at::Tensor& tensor) {
    return storages.insert(storage_of(tensor)).second && !tensor.is_nested() && tensor.is_non_overlapping_and_dense();
  });
}

// A model may have one tensor under several names.
inline std::vector<at::Tensor> without_repeats(std::vector<at::Tensor> tensors) {
  std::set<const void*> seen;
  std::erase_if(tensors, [&](const at::Tensor& tensor) { return !seen.insert(tensor.unsafeGetTensorImpl()).second; });
  return tensors;
}

inline size_t bytes_in(const std::vector<at::Tensor>& tensors) {
  size_t bytes = 0;
  for (const at::Tensor& tensor : tensors) bytes += tensor.numel() * tensor.element_size();
  return bytes;
}

// All of the storage under this view, in one dimension.
inline at::Tensor whole_storage(const at::Tensor& view) { return at::empty({0}, view.options()).set_(view.storage()); }

template <class Owner>
void delete_attached(void* owner) {
  delete static_cast<Owner*>(owner);
}

// The tensor's storage gets this memory, and keeps `owner` for as long as it lives.
template <class Owner>
void attach(const at::Tensor& tensor, void* memory, Owner owner) {
  tensor.storage().set_data_ptr_noswap({memory, new Owner(std::move(owner)), delete_attached<Owner>, tensor.device()});
}

// Null unless its storage has an owner of this type.
template <class Owner>
Owner* attached(const at::Tensor& tensor) {
  const bool has_storage = tensor.defined() && tensor.has_storage();
  return has_storage ? tensor.storage().data_ptr().cast_context<Owner>(delete_attached<Owner>) : nullptr;
}

}  // namespace mpsrun
