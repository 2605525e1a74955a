// What a region may do with a node, as far as the graph and the arguments tell before it runs.
#pragma once

#include "graph/ir/program.h"

namespace mpsrun {

// Its results follow from the signature of its arguments: it packs or unpacks them, reads a shape, does arithmetic on
// plain values, or fills a new tensor with one. It can be worked out once, while the region is traced.
bool follows_from_signature(const Node& node, const Stack& arguments);

// Why trying the operator out on the CPU would leave a trace, or no handler could stand for it. Empty if neither holds.
std::string objection_to_effects(const Node& node, const Stack& arguments);

// It overwrites its first argument without reading it.
bool only_stores(const Node& node);

// Whether libtorch has done work for this call that a GPU should have, unlike a view, a store or a number read back.
bool has_computed(const Node& node, const Stack& arguments, const Stack& results);

}  // namespace mpsrun
