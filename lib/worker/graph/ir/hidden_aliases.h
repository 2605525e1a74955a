// Tensors that may share memory, although libtorch's alias analysis says that they do not.
#pragma once

#include "graph/ir/graph.h"

namespace mpsrun {

// Once `node` has run, each result may be one of the sources, or a view of it.
struct HiddenAlias {
  Node* node = nullptr;
  std::vector<Value*> sources;
  std::vector<Value*> results;

  std::vector<Value*> sides() const;
};

// Those of operators such as type_as, and of loops: what a turn yields enters the next, and a loop that makes no turn
// returns what it was given.
std::vector<HiddenAlias> hidden_aliases(Graph& graph);

// The operator or loop of one whose either side is then written to, as in x.type_as(w).relu_(). libtorch's own passes
// do not see that the other side changes, and drop or move the write. Null if there is none.
const Node* find_hidden_write(Graph& graph);

// Also true where there would be one once libtorch has merged equal tensors or made constants of them.
bool may_get_hidden_write(Graph& graph);

}  // namespace mpsrun
