#include "device/emulator/host_views.h"

#include <c10/core/CPUAllocator.h>
#include <c10/core/InferenceMode.h>

#include "device/emulator/backend.h"

namespace mpsrun::emulator {
namespace {

void copy_layout(const at::Tensor& from, const at::Tensor& to) {
  to.unsafeGetTensorImpl()->set_sizes_and_strides(from.sizes(), from.strides(), from.storage_offset());
}

at::Tensor tensor_over(c10::Storage storage, const at::Tensor& like) {
  const c10::InferenceMode same_kind(like.is_inference());  // A view must be of its base's kind.
  const c10::DispatchKey key = c10::computeDispatchKey(like.scalar_type(), at::kStrided, storage.device());
  at::Tensor tensor =
      at::detail::make_tensor<c10::TensorImpl>(std::move(storage), c10::DispatchKeySet(key), like.dtype());
  copy_layout(like, tensor);
  tensor._set_conj(like.is_conj());
  tensor._set_neg(like.is_neg());
  return tensor;
}

// The host storage's bytes under the device's tag. The pointer keeps that storage alive.
c10::DataPtr adopt(const c10::Storage& host) {
  return {host.mutable_data(), new c10::Storage(host), [](void* owner) { delete static_cast<c10::Storage*>(owner); },
          device()};
}

}  // namespace

at::Tensor HostViews::view_of(const at::Tensor& on_device) {
  for (const auto& pair : tensors_) {
    if (pair.device.is_same(on_device)) return pair.host;
  }
  tensors_.push_back({on_device, tensor_over(view_of(on_device.storage()), on_device)});
  return tensors_.back().host;
}

// Tensors that share a storage must go on sharing one, or the kernel's overlap checks are blind.
c10::Storage HostViews::view_of(const c10::Storage& on_device) {
  for (const auto& pair : storages_) {
    if (pair.device.is_alias_of(on_device)) return pair.host;
  }
  const c10::Storage borrowed(c10::Storage::use_byte_size_t(), on_device.nbytes(),
                              c10::DataPtr(on_device.mutable_data(), at::kCPU), c10::GetCPUAllocator(), true);
  storages_.push_back({on_device, borrowed});
  return borrowed;
}

c10::Storage HostViews::device_storage_for(const c10::Storage& host) {
  for (const auto& pair : storages_) {
    if (pair.host.is_alias_of(host)) return pair.device;
  }
  storages_.push_back(
      {c10::Storage(c10::Storage::use_byte_size_t(), host.nbytes(), adopt(host), allocator(), true), host});
  return storages_.back().device;
}

void HostViews::write_back() {
  for (const auto& [on_device, host] : storages_) {
    if (host.data() == on_device.data()) continue;
    on_device.set_data_ptr_noswap(adopt(host));
    on_device.set_nbytes(host.nbytes());
  }
  for (const auto& [on_device, host] : tensors_) {
    const c10::Storage storage = device_storage_for(host.storage());
    if (!storage.is_alias_of(on_device.storage())) on_device.unsafeGetTensorImpl()->set_storage_keep_dtype(storage);
    if (host.sizes() != on_device.sizes() || host.strides() != on_device.strides() ||
        host.storage_offset() != on_device.storage_offset()) {
      copy_layout(host, on_device);
    }
  }
}

at::Tensor HostViews::to_device(const at::Tensor& result) {
  for (const auto& pair : tensors_) {
    if (pair.host.is_same(result)) return pair.device;
  }
  return tensor_over(device_storage_for(result.storage()), result);
}

}  // namespace mpsrun::emulator
