#include "device/transfer.h"

#include <map>
#include <set>

#include "data/tensor/foreign_elements.h"
#include "data/tensor/storage.h"

namespace mpsrun {

Stack copy_keeping_views(const Stack& values, const TensorMap& copy) {
  std::map<const void*, std::set<const void*>> views;
  for (const at::Tensor& tensor : tensors_in(values)) {
    if (tensor.has_storage()) views[storage_of(tensor)].insert(tensor.unsafeGetTensorImpl());
  }
  std::map<std::pair<const void*, c10::ScalarType>, at::Tensor> uploaded;
  return map_tensors(values, [&](const at::Tensor& tensor) {
    const void* storage = storage_of(tensor);
    if (views[storage].size() < 2 || tensor.is_quantized()) return copy(tensor);
    at::Tensor& whole = uploaded[{storage, tensor.scalar_type()}];
    if (!whole.defined()) whole = copy(whole_storage(tensor));
    const at::Tensor view = whole.as_strided(tensor.sizes(), tensor.strides(), tensor.storage_offset());
    return tensor.requires_grad() ? view.detach().set_requires_grad(true) : view;
  });
}

Stack copy_to(const Device& device, const Stack& values) {
  return copy_keeping_views(values, [&](const at::Tensor& tensor) { return device.upload(tensor); });
}

c10::IValue copy_to_host(const c10::IValue& value) { return copy_to_host(Stack{value}).front(); }

Stack copy_to_host(const Stack& values) { return copy_keeping_views(values, copy_on_cpu); }

}  // namespace mpsrun
