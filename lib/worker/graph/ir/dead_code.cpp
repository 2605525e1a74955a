#include "graph/ir/dead_code.h"

#include <torch/csrc/jit/passes/dead_code_elimination.h>

#include "graph/ir/hidden_aliases.h"

namespace mpsrun {

void remove_dead_code(const std::shared_ptr<Graph>& graph) {
  if (find_hidden_write(*graph) == nullptr) {
    torch::jit::EliminateDeadCode(graph);
  } else {
    torch::jit::EliminateDeadCode(graph->block());  // Given only a block, it keeps every write.
  }
}

}  // namespace mpsrun
