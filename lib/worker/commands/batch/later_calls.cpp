#include "commands/batch/later_calls.h"

namespace mpsrun {
namespace {

size_t count_of_calls(const BoundItem& item) {
  const std::shared_ptr<const TextCalls>& calls = item.arguments.prepared.calls;
  return item.error || !calls ? 1 : calls->all.size();
}

// Returns false if no item has such a call.
bool run_each_call(size_t index, std::span<BoundItem> items, const ItemBinder& binder, GroupRunner& groups,
                   std::vector<std::vector<Leaves>>& outputs) {
  std::map<std::string, std::pair<std::vector<BoundItem>, std::vector<size_t>>> by_signature;
  for (size_t i = 0; i < items.size(); ++i) {
    if (index >= count_of_calls(items[i])) continue;
    BoundItem call = binder.further_call(items[i], index);
    items[i].error = call.error;
    if (call.error) continue;
    auto& [calls, owners] = by_signature[call.signature];
    calls.push_back(std::move(call));
    owners.push_back(i);
  }
  for (auto& entry : by_signature) {
    auto& [calls, owners] = entry.second;
    groups.run(calls);
    for (size_t i = 0; i < calls.size(); ++i) {
      BoundItem& item = items[owners[i]];
      item.checked = item.checked || calls[i].checked;
      item.error = calls[i].error;
      outputs[owners[i]].push_back(std::move(calls[i].outputs));
    }
  }
  return !by_signature.empty();
}

}  // namespace

void run_further_windows(BoundItem& item, ItemRunner& runner, const ResultEncoder& encoder,
                         const BatchOptions& options) {
  const std::optional<LongRecording>& recording = item.arguments.prepared.long_recording;
  if (item.error || !recording) return;
  const auto run_window = [&](const at::Tensor& samples) {
    BoundItem window{item.sent, item.arguments, item.own, call_signature({samples}), {}, item.seed, item.magnitudes};
    window.arguments.values.front() = samples;
    runner.run(window);
    item.checked = item.checked || window.checked;
    if (window.error) throw Error(*window.error);
    return window.outputs;
  };
  try {
    const WindowedAnswer whole =
        encoder.answerer().answer_in_windows({*recording, item.arguments.values.front().toTensor(), item.outputs,
                                              run_window, encoder.saves_tensors() || options.needs_values});
    item.transcript = whole.answer;
    item.outputs = whole.outputs;
  } catch (const Error& error) {
    item.error = error;
  }
}

void run_further_texts(std::span<BoundItem> items, const ItemBinder& binder, GroupRunner& groups) {
  std::vector<std::vector<Leaves>> outputs;
  for (const BoundItem& item : items) outputs.push_back({item.outputs});
  for (size_t index = 1; run_each_call(index, items, binder, groups, outputs);) ++index;
  for (size_t i = 0; i < items.size(); ++i) {
    try {
      if (count_of_calls(items[i]) > 1) items[i].outputs = items[i].arguments.prepared.calls->joined(outputs[i]);
    } catch (const Error& error) {
      items[i].error = error;
    }
  }
}

}  // namespace mpsrun
