#include "measure/timing/memory.h"

#include "data/tensor/nested.h"
#include "data/tensor/storage.h"
#include "graph/runtime/intercept.h"

namespace mpsrun {
namespace {

class Ledger {
 public:
  void add(const std::vector<at::Tensor>& tensors) {
    for (const at::Tensor& tensor : tensors) {
      if (tensor.is_mkldnn() && packed_.insert(tensor.unsafeGetTensorImpl()).second)
        lasting_ += tensor.numel() * tensor.element_size();
      if (!tensor.has_storage()) continue;
      storages_.try_emplace(storage_of(tensor), tensor.storage().getWeakStorageImpl(), tensor.storage().nbytes());
    }
  }

  int64_t total() {
    std::erase_if(storages_, [](const auto& entry) { return entry.second.first.expired(); });
    int64_t bytes = lasting_;
    for (const auto& entry : storages_) bytes += entry.second.second;
    return bytes;
  }

 private:
  std::map<const void*, std::pair<c10::weak_intrusive_ptr<c10::StorageImpl>, int64_t>> storages_;
  std::set<const void*> packed_;
  int64_t lasting_ = 0;
};

}  // namespace

int64_t peak_tensor_bytes(const Program& program, const Device& device, const Stack& inputs) {
  Ledger ledger;
  for (const Node* node : all_nodes(*program.graph)) {
    if (const auto constant = constant_tensor(*node)) ledger.add({*constant});
  }
  int64_t peak = 0;
  run_intercepted(program, device, inputs, 0, [&](const Node& /*node*/, Stack& stack, torch::jit::Operation& kernel) {
    const std::vector<at::Tensor> operands = tensors_in(stack);
    kernel(stack);
    ledger.add(operands);
    ledger.add(tensors_in(stack));
    peak = std::max(peak, ledger.total());
  });
  return peak;
}

}  // namespace mpsrun
