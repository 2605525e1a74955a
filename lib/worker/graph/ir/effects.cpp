#include "graph/ir/effects.h"

#include "graph/ir/whole_graph.h"

namespace mpsrun {

Effects effects_of(const Program& program) {
  const std::set<const Value*> written = written_in_call(program.graph);
  const auto is_written = [&](const Value* input) { return written.contains(input); };
  return {!state_of(*program.graph, written).empty(), std::ranges::any_of(program.graph->inputs().slice(1), is_written),
          calls_autograd(*program.graph)};
}

}  // namespace mpsrun
