// What the shapes of a call's inputs decide.
#pragma once

#include "model/graph.h"

namespace mpsrun {

// It reads only a tensor's shape, dtype or device, or a container's length.
bool reads_only_form(const Node& node);

// The shapes of its results follow from those of its operands, whatever their values. Unknown operators say no.
bool has_foreseeable_shapes(const Node& node, c10::ArrayRef<c10::IValue> arguments);

// Given this result, it gave its first operand back unchanged, and will for any values.
bool is_identity(const Node& node, c10::ArrayRef<c10::IValue> arguments, const c10::IValue& result);

}  // namespace mpsrun
