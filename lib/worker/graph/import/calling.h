// Calling and saving a module.
#pragma once

#include <torch/csrc/jit/api/module.h>

#include <map>

namespace mpsrun {

enum class Executor : uint8_t {
  Default,      // libtorch's, which optimises the graph as it sees fit.
  Unoptimized,  // Each operator runs as it stands.
};

// Throws BadInput, listing the methods there are, and the signatures of `others`.
torch::jit::Method require_method(const torch::jit::Module& module, const std::string& name,
                                  const std::string& flag = "--method", const std::vector<std::string>& others = {});

// Calls a method as Python does: under the default executor, `forward` runs with the module's hooks.
c10::IValue call_method(torch::jit::Module module, const std::string& name, std::vector<c10::IValue> arguments,
                        Executor executor);

// The bytes of a TorchScript file.
std::string serialize(const torch::jit::Module& module, const std::map<std::string, std::string>& extra_files);

}  // namespace mpsrun
