#include "graph/runtime/weight_store.h"

#include <ATen/ops/cat.h>
#include <c10/util/strides.h>

#include "data/tensor/storage.h"
#include "device/host.h"

namespace mpsrun {
namespace {

// A folded scale saves one small kernel, which is worth a tenth more memory, or any that a small model needs.
constexpr size_t scaled_bytes_always_allowed = size_t{32} << 20U;
constexpr size_t weights_for_each_scaled_byte = 10;

size_t bytes_of(const at::Tensor& tensor) { return bytes_in({tensor}); }

bool is_column_major(const at::Tensor& matrix) {
  return matrix.dim() == 2 && !matrix.is_contiguous() && matrix.t().is_contiguous();
}

// As an earlier plan has left them.
bool are_stacked_already(const std::vector<at::Tensor>& parts) {
  int64_t offset = parts.front().storage_offset();
  return std::ranges::all_of(parts, [&](const at::Tensor& part) {
    const bool follows = std::exchange(offset, offset + part.numel()) == part.storage_offset();
    return follows && part.is_contiguous() && part.is_alias_of(parts.front());
  });
}

}  // namespace

std::optional<at::Tensor> WeightStore::find_or_make(const std::vector<at::Tensor>& sources, const std::string& name,
                                                    const Make& make, size_t* account, size_t most) {
  std::string key = name;
  for (const at::Tensor& source : sources) key += "; " + identity_of_weight(source);
  if (const auto known = entries_.find(key); known != entries_.end()) return known->second.weight;
  if (account != nullptr && *account + bytes_of(sources.front()) > most) return std::nullopt;
  Entry entry{.account = account};
  for (const at::Tensor& source : sources) entry.sources.push_back(origin_of(source).storage().getWeakStorageImpl());
  entry.weight = make();  // It may move the sources.
  if (account != nullptr) *account += bytes_of(entry.weight);
  follow(entry.weight);
  note_freed(bytes_of(entry.weight));  // Its temporaries were as large.
  return entries_.emplace(key, std::move(entry)).first->second.weight;
}

// What is freed would otherwise stay in the device's allocator, or between the weights that the host's one keeps.
void WeightStore::note_freed(size_t bytes) {
  freed_bytes_ += bytes;
  if (freed_bytes_ < fewest_bytes_worth_returning) return;
  freed_bytes_ = 0;
  device_.empty_caches();
  return_free_memory();
}

at::Tensor WeightStore::on_device(const at::Tensor& weight, bool by_columns) {
  if (!is_large_weight(weight)) return device_.needs_placement() ? device_.upload(weight) : weight;
  // Tied weights are often one matrix and its transpose.
  if (!is_deferred(weight) && is_column_major(weight)) return on_device(weight.t()).t();
  const auto upload = [&] {
    const at::Tensor values = materialized(weight);
    if (by_columns || is_column_major(values)) return device_.keep_weight(values.t().contiguous()).t();
    return device_.keep_weight(values);
  };
  return find_or_make({weight}, by_columns ? "by columns" : "as it is", upload, &bytes_).value_or(at::Tensor());
}

at::Tensor WeightStore::stacked(const std::vector<at::Tensor>& parts) {
  std::vector<int64_t> sizes = parts.front().sizes().vec();
  for (size_t i = 1; i < parts.size(); ++i) sizes.front() += parts[i].size(0);
  if (are_stacked_already(parts)) return parts.front().as_strided(sizes, c10::contiguous_strides(sizes));
  // Those of an operator that has fallen back to the host stay there.
  if (parts.front().device().type() != device_.handle().type()) return at::cat(parts);
  const auto stack = [&] {
    at::Tensor whole = device_.new_weight(sizes, parts.front().scalar_type());
    int64_t row = 0;
    for (const at::Tensor& part : parts) {
      const at::Tensor place = whole.narrow(0, std::exchange(row, row + part.size(0)), part.size(0));
      place.copy_(part);
      move_into(whole, place.storage_offset(), part);
      note_freed(bytes_of(part));
    }
    return whole;
  };
  return find_or_make(parts, "stacked", stack).value_or(at::Tensor());
}

// The CPU's weights are the file's, and cost nothing.
void WeightStore::move_into(const at::Tensor& whole, int64_t offset, const at::Tensor& part) {
  // NOLINTNEXTLINE(performance-unnecessary-copy-initialization): the loop gives `part` another one.
  const c10::Storage old = part.storage();
  const bool fills_its_storage = part.is_contiguous() && bytes_of(part) == old.nbytes();
  if (device_.is_cpu() || !is_large_weight(part) || !fills_its_storage) return;
  follow(part);
  for (const auto& entry : followed_) {
    const auto tensor = entry.second.lock();
    if (!tensor || !tensor->storage().is_alias_of(old) || tensor->dtype() != whole.dtype()) continue;
    tensor->set_storage_keep_dtype(whole.storage());
    tensor->set_storage_offset(tensor->storage_offset() + offset);
  }
}

void WeightStore::follow(const at::Tensor& tensor) {
  if (tensor.defined() && tensor.has_storage())
    followed_.emplace(tensor.unsafeGetTensorImpl(), tensor.getIntrusivePtr());
}

void WeightStore::follow(Graph& graph) {
  for (const Node* node : all_nodes(graph)) {
    const at::Tensor constant = constant_tensor(*node).value_or(at::Tensor());
    if (is_large_weight(constant)) follow(constant);
  }
}

std::optional<at::Tensor> WeightStore::scaled(const at::Tensor& weight, const std::string& name,
                                              const TensorMap& derive) {
  if (!is_large_weight(weight)) return derive(weight);
  const size_t most = std::max(scaled_bytes_always_allowed, bytes_ / weights_for_each_scaled_byte);
  return find_or_make(
      {weight}, name,
      [&] {
        at::Tensor derived = derive(weight);
        return device_.needs_placement() ? derived : device_.keep_weight(derived);
      },
      &scaled_bytes_, most);
}

std::optional<at::Tensor> WeightStore::repacked(const at::Tensor& weight, const std::string& name,
                                                const TensorMap& derive) {
  if (!is_large_weight(weight)) return derive(weight);
  return find_or_make({weight}, name, [&] { return derive(weight); }, &repacked_bytes_, most_repacked_bytes_);
}

void WeightStore::release_unused() {
  const bool had_much = bytes_ + repacked_bytes_ >= fewest_bytes_worth_returning;
  std::erase_if(entries_, [](const auto& keyed) {
    const auto& [weight, sources, account] = keyed.second;
    const bool is_unused = weight.use_count() == 1 && (!weight.has_storage() || weight.storage().use_count() == 1);
    if (is_unused && account != nullptr) *account -= bytes_of(weight);
    return is_unused;
  });
  std::erase_if(followed_, [](const auto& entry) { return entry.second.expired(); });
  if (had_much) return_free_memory();
}

}  // namespace mpsrun
