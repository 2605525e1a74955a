// A TorchScript file is a program, and some of its operators read and write files.
#pragma once

#include "graph/ir/graph.h"

namespace mpsrun {

// For a custom operator, only its name can tell.
bool touches_files(const Node& node);

// Makes libtorch's own such operators throw, for good. That also holds for code that runs while a file loads.
void forbid_file_access();

// What those operators then throw, after their name.
inline constexpr const char* file_access_refusal = " touches files, which needs --allow-file-access";
inline constexpr const char* file_access_hint = "If you trust the model, --allow-file-access lets it.";

}  // namespace mpsrun
