// To libtorch's passes, -0.0 equals 0.0, and they keep only one of two equal constants. 1 / x tells them apart.
#pragma once

#include "graph/ir/graph.h"

namespace mpsrun {

// Whether it is a constant with a -0.0 anywhere in it.
bool holds_negative_zero(const Node* node);

}  // namespace mpsrun
