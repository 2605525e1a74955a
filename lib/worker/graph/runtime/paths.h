// Which parts of a graph a call reaches, of those that only some values do: a branch, the body of a loop, and what
// follows a selection that is not empty.
#pragma once

#include <set>

#include "data/tensor/nested.h"
#include "graph/ir/graph.h"

namespace mpsrun {

// Each is the address of something that the executable owns.
using Paths = std::set<const void*>;

// While it lives, it gathers the paths of this thread's calls.
class PathRecorder {
 public:
  explicit PathRecorder(Paths& paths);
  PathRecorder(const PathRecorder&) = delete;
  PathRecorder& operator=(const PathRecorder&) = delete;
  ~PathRecorder();

 private:
  Paths* outer_;
};

// For an engine that walks the graph by itself.
void note_block(const Block& block);
void note_results(const Node& node, const Stack& results);

// For libtorch's interpreter: a copy that notes its paths, or the graph itself if it has none.
std::shared_ptr<Graph> noting_paths(const std::shared_ptr<Graph>& graph);

}  // namespace mpsrun
