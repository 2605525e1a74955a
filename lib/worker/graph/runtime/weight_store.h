// The one copy that a device has of a model's large weights. The general graph and every plan share it, also after the
// model is adapted again. It belongs to the thread that uses the device.
#pragma once

#include <map>

#include "device/device.h"
#include "graph/ir/deferred_weights.h"

namespace mpsrun {

class WeightStore {
 public:
  explicit WeightStore(const Device& device) : device_(device) {}

  // A weight of the host, which may be deferred. A matrix `by_columns` has the same values, and a contiguous transpose.
  at::Tensor on_device(const at::Tensor& weight, bool by_columns = false);

  // One above the other. The result replaces its parts: each tensor of a followed graph that had a part's memory
  // becomes a view of the result. So hold a Storage, not a Tensor, to keep an address valid.
  at::Tensor stacked(const std::vector<at::Tensor>& parts);
  void follow(Graph& graph);

  // These two keep a second copy, since the general graph still reads the source. `name` says what `derive` does.
  // Nothing once the copies of that kind have used up their share of memory.
  std::optional<at::Tensor> scaled(const at::Tensor& weight, const std::string& name, const TensorMap& derive);
  std::optional<at::Tensor> repacked(const at::Tensor& weight, const std::string& name, const TensorMap& derive);
  void limit_repacked_bytes(size_t most) { most_repacked_bytes_ = most; }

  // Of the weights that `on_device` has given.
  size_t bytes() const { return bytes_; }

  // Frees what no graph holds any more.
  void release_unused();

 private:
  struct Entry {
    at::Tensor weight{};
    std::vector<c10::weak_intrusive_ptr<c10::StorageImpl>> sources{};  // Keep the addresses in its key from reuse.
    size_t* account = nullptr;
  };

  using Make = std::function<at::Tensor()>;

  std::optional<at::Tensor> find_or_make(const std::vector<at::Tensor>& sources, const std::string& name,
                                         const Make& make, size_t* account = nullptr, size_t most = SIZE_MAX);
  void note_freed(size_t bytes);
  void follow(const at::Tensor& tensor);
  void move_into(const at::Tensor& whole, int64_t offset, const at::Tensor& part);

  const Device& device_;
  std::map<std::string, Entry> entries_;
  std::map<const void*, c10::weak_intrusive_ptr<c10::TensorImpl, c10::UndefinedTensorImpl>> followed_;
  size_t bytes_ = 0;
  size_t scaled_bytes_ = 0;
  size_t repacked_bytes_ = 0;
  size_t most_repacked_bytes_ = SIZE_MAX;
  size_t freed_bytes_ = 0;  // Since the allocators last gave memory back.
};

}  // namespace mpsrun
