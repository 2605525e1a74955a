// Runs one node of a graph, outside the interpreter's loop.
#pragma once

#include "graph/ir/program.h"

namespace mpsrun {

// Its inputs, then what its blocks read from outside.
std::vector<Value*> values_read_by(Node& node);

// `stack` holds those values, and then the node's results.
void evaluate(Node& node, Stack& stack);

// For each node, the values that nothing after it reads.
std::unordered_map<const Node*, std::vector<const Value*>> last_reads(Graph& graph);

}  // namespace mpsrun
