// Kinds of node that libtorch's interpreter runs through mpsrun's own code.
#pragma once

#include <torch/csrc/jit/runtime/operator.h>

namespace mpsrun {

// Registers `name`, such as "mpsrun::note_path", so call it once for each. No pass moves or drops such a node.
inline c10::Symbol own_node_kind(const char* name, torch::jit::OperationCreator make_operation) {
  const c10::Symbol kind = c10::Symbol::fromQualString(name);
  torch::jit::registerOperator(torch::jit::Operator(kind, make_operation, c10::AliasAnalysisKind::CONSERVATIVE));
  return kind;
}

}  // namespace mpsrun
