// What the shapes of a call's inputs decide.
#pragma once

#include "graph/ir/graph.h"

namespace mpsrun {

// The shapes of its results follow from those of its operands, whatever their values. Unknown operators say no.
bool has_foreseeable_shapes(const Node& node, c10::ArrayRef<c10::IValue> arguments);

// Whether strides, or which tensors share memory, can change the graph's results.
bool depends_on_layout(const std::shared_ptr<Graph>& graph);

// A decomposed pooling ends in an as_strided that only changes the strides of dimensions of size 1. In a specialized
// graph in which nothing else depends on layout, it does nothing.
void drop_idle_restrides(Graph& graph);

// Given this result, it gave its first operand back unchanged, and will for any values.
bool is_identity(const Node& node, c10::ArrayRef<c10::IValue> arguments, const c10::IValue& result);

// Its result shows a tensor's strides or its address.
bool reads_layout(const Node* node);

}  // namespace mpsrun
