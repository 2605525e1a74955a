// Traces nodes and errors back to a line of the model's Python source.
#pragma once

#include <torch/csrc/jit/frontend/source_range.h>

#include <string>

#include "base/error.h"

namespace torch::jit {
struct Node;
}

namespace mpsrun {

// "model.py:12": the innermost line that is the model's own and not PyTorch's, if there is one.
std::string where_of(const torch::jit::Node& node);

// Whether that line is in an installed package, which the user cannot be asked to edit.
bool is_in_library(const torch::jit::Node& node);

// `where_of` for the TorchScript that this thread is running now.
std::string where_running();

// The same out of the text of an interpreter's traceback.
std::string where_in_traceback(const std::string& text);

// A last line for a node's source, by which any copy of the node tells the exported call that it comes from.
std::string line_naming_call(const std::string& result);

// The name of that call's first result. Empty without such a line.
std::string exported_call_of(const torch::jit::Node& node);

}  // namespace mpsrun
