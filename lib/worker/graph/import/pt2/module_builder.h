// Makes a TorchScript module of an exported program, so that every pass works on it.
#pragma once

#include <torch/csrc/jit/api/module.h>

#include "graph/import/pt2/input_rules.h"
#include "graph/import/pt2/weights.h"

namespace mpsrun::pt2 {

struct BuildOptions {
  // The module is to act as Python's does when it is moved to this device. Constants then stay where they are.
  std::optional<c10::Device> plain_move_to{};

  // The module is to refuse by itself the inputs that break these.
  const InputRules* checked_rules = nullptr;
  bool names_calls = false;
  std::string method = "forward";
};

// Its submodules and weights have the original's paths. Throws BadModelFile.
torch::jit::Module build_module(const Program& program, const Signature& signature, const Weights& weights,
                                const BuildOptions& options);

}  // namespace mpsrun::pt2
