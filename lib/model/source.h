// Traces nodes and errors back to a line of the model's Python source.
#pragma once

#include <torch/csrc/jit/frontend/source_range.h>

#include <exception>
#include <string>
#include <vector>

#include "base/error.h"

namespace torch::jit {
struct Node;
}

namespace mpsrun {

// "model.py:12": the innermost line that is the model's own and not PyTorch's, if there is one.
std::string where_of(const torch::jit::Node& node);

// The same for the TorchScript that this thread is running now.
std::string where_running();

// An exception's text without a C++ backtrace.
std::string message_of(const std::exception& error);

// The cause and the line out of an interpreter's traceback.
Problem explain_exception(const std::exception& error);

bool is_out_of_memory(const std::string& message);

}  // namespace mpsrun
