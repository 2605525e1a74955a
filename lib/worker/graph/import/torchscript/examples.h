// The example arguments that a file may carry.
#pragma once

#include <torch/csrc/jit/api/module.h>

#include <optional>

#include "graph/import/identify.h"

namespace mpsrun::torchscript {

// The first of torch.utils.bundled_inputs' examples, with real values.
std::optional<std::vector<c10::IValue>> bundled_example(const torch::jit::Module& module, const std::string& method);

// What the method was traced with. Its tensors have shapes and dtypes only: never read their data.
// Where tracing took keyword arguments, they are in the order of their dict, not of the signature.
std::optional<std::vector<c10::IValue>> traced_example(const ArchiveFacts& facts, const std::string& method);

}  // namespace mpsrun::torchscript
