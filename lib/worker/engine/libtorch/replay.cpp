#include "engine/libtorch/replay.h"

#include <c10/core/InferenceMode.h>

#include "data/tensor/storage.h"

namespace mpsrun {
namespace {

// The next inputs need not share tensors as these do.
bool has_one_buffer_for_each_tensor(const Stack& uploaded) {
  std::set<const void*> storages;
  return std::ranges::all_of(tensors_in(uploaded), [&](const at::Tensor& tensor) {
    return tensor.has_storage() && tensor.is_contiguous() && storages.insert(storage_of(tensor)).second;
  });
}

// A recording reads its inputs and its state from fixed buffers, and leaves its results and the next state in fixed
// tensors. So each call starts by copying the present state to the buffers, unless it is there already.
class RecordedCall : public Executable {
 public:
  RecordedCall(std::shared_ptr<Interpreter> interpreter, Stack buffers)
      : Executable(interpreter->device(), interpreter->effects()),
        interpreter_(std::move(interpreter)),
        buffers_(std::move(buffers)),
        first_state_(interpreter_->saved_state()) {
    for (const Node* node : all_nodes(*interpreter_->program().graph)) {
      const auto constant = constant_tensor(*node);
      if (constant && constant->has_storage()) recorded_weights_.push_back(constant->storage());
    }
    device().synchronize();
    replay_ = device().record([&] {
      interpreter_->set_state(with_same_tensors(first_state_));
      results_ = interpreter_->interpret(buffers_);
    });
    next_state_ = interpreter_->state();
    interpreter_->set_state({});
  }

  bool is_usable() const { return replay_ != nullptr && (!effects().keeps_state || keeps_state_apart()); }

  Stack upload(const Stack& inputs) const override {
    check_inputs(inputs, interpreter_->guards());
    const std::vector<at::Tensor> buffers = tensors_in(buffers_);
    const std::vector<at::Tensor> tensors = tensors_in(inputs);
    for (size_t i = 0; i < buffers.size(); ++i) buffers[i].copy_(tensors.at(i));
    return buffers_;
  }

  // An earlier result may lie in a buffer, which is filled before that result is read.
  Stack accept(const Stack& uploaded) const override {
    const std::vector<at::Tensor> buffers = tensors_in(buffers_);
    return upload(map_tensors(uploaded, [&](const at::Tensor& tensor) {
      return std::ranges::count(buffers, storage_of(tensor), storage_of) > 0 ? tensor.clone() : tensor;
    }));
  }

  c10::IValue call(Stack /*uploaded*/) override {
    if (state().isNone()) reset_state();
    if (effects().keeps_state) copy_state_to_buffers();
    replay_->run();
    if (effects().keeps_state) set_state(with_same_tensors(next_state_));
    return interpreter_->checked_result(results_);
  }

  void reset_state() override { interpreter_->reset_state(); }
  c10::IValue state() const override { return interpreter_->state(); }
  void set_state(c10::IValue state) override { interpreter_->set_state(std::move(state)); }

 private:
  // Filling one buffer must not change what the next is filled from, as it would after `self.last = x`.
  bool keeps_state_apart() const {
    const std::vector<at::Tensor> first = tensors_in(first_state_);
    const std::vector<at::Tensor> next = tensors_in(next_state_);
    Stack all = buffers_;
    all.push_back(first_state_);
    for (size_t i = 0; i < next.size(); ++i) {
      if (i >= first.size() || !next[i].is_same(first[i])) all.emplace_back(next[i]);
    }
    return are_apart(tensors_in(all));
  }

  void copy_state_to_buffers() const {
    const c10::InferenceMode inference;
    const std::vector<at::Tensor> buffers = tensors_in(first_state_);
    const std::vector<at::Tensor> present = tensors_in(state());
    for (size_t i = 0; i < buffers.size(); ++i) {
      if (!buffers[i].is_same(present.at(i))) buffers[i].copy_(present[i]);
    }
  }

  std::shared_ptr<Interpreter> interpreter_;
  std::vector<c10::Storage> recorded_weights_;  // A later plan may move a weight to other memory.
  Stack buffers_;
  c10::IValue first_state_;
  c10::IValue next_state_;
  Stack results_;
  std::unique_ptr<Replay> replay_;
};

}  // namespace

std::shared_ptr<Executable> record_replay(const std::shared_ptr<Interpreter>& interpreter, const Stack& inputs) {
  // A call that such guards refuse has changed the state by then.
  if (interpreter->effects().keeps_state && !interpreter->guards().measurements.empty()) return nullptr;
  Stack buffers = interpreter->upload(inputs);
  if (!has_one_buffer_for_each_tensor(buffers)) return nullptr;
  const auto recorded = std::make_shared<RecordedCall>(interpreter, std::move(buffers));
  return recorded->is_usable() ? recorded : nullptr;
}

}  // namespace mpsrun
