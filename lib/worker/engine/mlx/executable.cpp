#include "engine/mlx/executable.h"

#include <c10/core/InferenceMode.h>

#include "device/transfer.h"

namespace mpsrun {
namespace {

// The caller holds the object, and so sees the move.
void take_attributes_of(const c10::IValue& moved, const c10::IValue& state) {
  const auto& attributes = moved.toObjectRef().slots();
  for (size_t i = 0; i < attributes.size(); ++i) state.toObject()->setSlot(i, attributes[i]);
}

}  // namespace

Stack MlxExecutable::upload(const Stack& inputs) const {
  check_inputs(inputs, guards());
  const Stack moved = moved_to_mlx(inputs, ValueKind::Inputs, mlx_);
  return copy_keeping_views(moved, [&](const at::Tensor& tensor) {
    return mlx_elements_of(tensor) != nullptr ? tensor : device().upload(tensor);
  });
}

void MlxExecutable::reset_state() {
  const c10::IValue saved = saved_state();
  set_state(effects().keeps_state ? moved_to_mlx({saved}, ValueKind::State, mlx_).front() : saved);
}

void MlxExecutable::run_graph(Stack& stack) {
  has_incomplete_state_ = false;
  RegionGraph& regions = regions_for(stack);
  const Stack given = effects().keeps_state ? stack : Stack();
  try {
    run_regions(regions, stack);
  } catch (const std::exception&) {
    // This also keeps a check that is still pending from failing the next call.
    const bool wrote_at_a_bad_index = mlx_.library->synchronize(mlx_.target).has_value();
    if (!effects().keeps_state || !regions.defers_stores()) throw;
    has_incomplete_state_ = wrote_at_a_bad_index || !regions.may_repeat_last_call();
    if (!has_incomplete_state_) repeat_in_the_models_order(given);
    throw;
  }
}

void MlxExecutable::run_regions(RegionGraph& regions, Stack& stack) {
  const int64_t transferred_before = bytes_transferred();
  const c10::IValue state = stack.front();
  if (effects().keeps_state) {
    const Stack moved = regions.keeps_arrays() ? moved_to_mlx({state}, ValueKind::State, mlx_) : moved_to_host({state});
    take_attributes_of(moved.front(), state);
  }
  if (regions.keeps_arrays()) {
    regions.run(stack);
  } else {
    run_on_host_tensors(regions, stack);
  }
  parts_ = regions.parts_of_last_call();
  traffic_ = {bytes_transferred() - transferred_before, regions.undonated_bytes_of_last_call()};
}

void MlxExecutable::run_on_host_tensors(RegionGraph& regions, Stack& stack) {
  const Stack given(stack.begin() + 1, stack.end());
  const Stack on_host = moved_to_host(given);
  const std::vector<at::Tensor> originals = tensors_in(given);
  const std::vector<at::Tensor> copies = tensors_in(on_host);
  std::ranges::copy(on_host, stack.begin() + 1);
  regions.run(stack);
  for (size_t i = 0; effects().changes_inputs && i < originals.size(); ++i) {
    MlxElements* elements = mlx_elements_of(originals[i]);
    if (elements != nullptr && copies[i].sizes() == originals[i].sizes()) elements->assign(array_of(copies[i], mlx_));
  }
}

void MlxExecutable::store(const std::vector<at::Tensor>& pairs) {
  const c10::InferenceMode inference;
  const int64_t transferred_before = bytes_transferred();
  for (size_t i = 0; i < pairs.size(); i += 2) {
    MlxElements* target = mlx_elements_of(pairs[i]);
    if (target == nullptr) {
      pairs[i].copy_(on_cpu(pairs[i + 1]));
    } else if (const lowering::ArrayHandle value = array_of(pairs[i + 1], mlx_); value != target->array()) {
      target->assign(value);
      traffic_.copied_state_bytes += static_cast<int64_t>(pairs[i].nbytes());
    }
  }
  traffic_.transferred_bytes += bytes_transferred() - transferred_before;
}

}  // namespace mpsrun
