#include "graph/import/torchscript/examples.h"

#include <torch/csrc/jit/serialization/unpickler.h>

#include <cstring>

namespace mpsrun::torchscript {

std::optional<std::vector<c10::IValue>> bundled_example(const torch::jit::Module& module, const std::string& method) {
  auto getter = module.find_method("get_all_bundled_inputs_for_" + method);
  if (!getter && method == "forward") getter = module.find_method("get_all_bundled_inputs");
  if (!getter) return std::nullopt;
  const c10::IValue examples = (*getter)({});
  if (!examples.isList() || examples.toListRef().empty()) return std::nullopt;
  return examples.toListRef()[0].toTupleRef().elements().vec();
}

std::optional<std::vector<c10::IValue>> traced_example(const ArchiveFacts& facts, const std::string& method) {
  std::string_view unread = facts.traced_inputs;
  if (unread.empty()) return std::nullopt;
  const auto read = [&](char* buffer, size_t wanted) {
    const size_t count = unread.copy(buffer, wanted);
    unread.remove_prefix(count);
    return count;
  };
  // The file keeps no data for these tensors, so all of them point at one byte.
  static char placeholder = 0;
  const auto no_data = [](const std::string& /*record*/) { return at::DataPtr(&placeholder, at::kCPU); };
  try {
    const auto examples =
        torch::jit::Unpickler(read, nullptr, nullptr, no_data, at::kCPU).parse_ivalue().toGenericDict();
    if (examples.contains(method)) return examples.at(method).toListRef().vec();
  } catch (const std::exception&) {
    return std::nullopt;  // As for a named tuple, whose class is unknown here. The graph can still tell.
  }
  return std::nullopt;
}

}  // namespace mpsrun::torchscript
