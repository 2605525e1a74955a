// The operators that a flag such as --cpu-op names: "mode", "aten::mode" or "aten::mode@model.py:12".
#pragma once

#include "graph/ir/program.h"
#include "protocol/report.h"

namespace mpsrun {

// A name also takes in its in-place form. A selector that matches nothing adds a warning that names `flag`.
// A view of what is written to is left out: taken from a copy, it would stop following its base.
std::vector<const Node*> select_operators(Graph& graph, const std::vector<std::string>& selectors,
                                          const std::string& flag, Findings& findings);

// The selector for this node, and for those of its kind on the same line.
std::string selector_for(const Node& node);

}  // namespace mpsrun
