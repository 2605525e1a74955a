#include "passes/executable.h"

#include <ATen/ops/empty.h>
#include <c10/core/AutogradState.h>
#include <c10/core/InferenceMode.h>

#include "formats/nested.h"
#include "formats/storage.h"
#include "model/whole_graph.h"

namespace mpsrun {

Stack copy_to(const Device& device, const Stack& values) {
  std::map<const void*, std::set<const void*>> views;
  for (const at::Tensor& tensor : tensors_in(values)) {
    if (tensor.has_storage()) views[storage_of(tensor)].insert(tensor.unsafeGetTensorImpl());
  }
  std::map<std::pair<const void*, c10::ScalarType>, at::Tensor> uploaded;
  return map_tensors(values, [&](const at::Tensor& tensor) {
    const void* storage = storage_of(tensor);
    if (views[storage].size() < 2 || tensor.is_quantized() || tensor.requires_grad()) return device.upload(tensor);
    at::Tensor& whole = uploaded[{storage, tensor.scalar_type()}];
    if (!whole.defined()) whole = device.upload(whole_storage(tensor));
    return whole.as_strided(tensor.sizes(), tensor.strides(), tensor.storage_offset());
  });
}

Effects effects_of(const Program& program) {
  const std::set<const Value*> written = written_values(program.graph);
  const auto is_written = [&](const Value* input) { return written.contains(input); };
  return {!state_of(*program.graph, written).empty(), std::ranges::any_of(program.graph->inputs().slice(1), is_written),
          calls_autograd(*program.graph)};
}

Executable::Executable(Program program, const Device& device, Effects effects)
    : program_(std::move(program)), device_(device), effects_(effects), code_(program_.graph, "model") {
  reset_state();
}

bool Executable::record(const Stack& inputs) {
  // One buffer a leaf: the next inputs need not share tensors as these do.
  Stack buffers = upload(inputs);
  std::set<const void*> storages;
  for (const at::Tensor& tensor : tensors_in(buffers)) {
    if (!tensor.has_storage() || !tensor.is_contiguous() || !storages.insert(storage_of(tensor)).second) return false;
  }
  device_.synchronize();
  replay_ = device_.record([&] { recorded_result_ = call(buffers); });
  if (replay_) recorded_inputs_ = std::move(buffers);
  return replay_ != nullptr;
}

Stack Executable::upload(const Stack& inputs) const {
  if (!replay_) return copy_to(device_, inputs);
  const std::vector<at::Tensor> buffers = tensors_in(recorded_inputs_);
  const std::vector<at::Tensor> tensors = tensors_in(inputs);
  for (size_t i = 0; i < buffers.size(); ++i) buffers[i].copy_(tensors.at(i));
  return recorded_inputs_;
}

void Executable::reset_state() {
  if (!effects_.keeps_state && !state_.isNone()) return;
  const c10::IValue saved = program_.self._ivalue();
  state_ = device_.is_cpu() && !effects_.keeps_state ? saved : copy_to(device_, {saved}).front();
}

c10::IValue Executable::call(Stack uploaded) {
  if (replay_) {
    replay_->run();
    return recorded_result_;
  }
  const c10::InferenceMode inference(!effects_.calls_autograd);
  // Backward passes stay on this thread, since two threads crash MPS.
  c10::AutogradState::get_tls_state().set_multithreading_enabled(false);
  uploaded.insert(uploaded.begin(), state_);
  torch::jit::InterpreterState(code_).run(uploaded);
  return std::move(uploaded.back());
}

Leaves Executable::run(const Stack& inputs, uint64_t seed) {
  reset_state();
  device_.seed(seed);
  return leaves_of(call(upload(inputs)));
}

}  // namespace mpsrun
