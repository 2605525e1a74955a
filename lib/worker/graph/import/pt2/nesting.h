// Between an exported graph's flat inputs and outputs, and the tuples, lists and dicts that its caller sees.
#pragma once

#include <functional>

#include "graph/import/pt2/program.h"
#include "graph/ir/graph.h"

namespace mpsrun::pt2 {

// Each function asks for the leaves in order.
template <class Leaf>
using NextLeaf = std::function<Leaf()>;

// TorchScript's lists and dicts hold one type. A mixed list becomes a tuple, and a mixed dict a named tuple.
c10::TypePtr input_type(const Tree& tree, const NextLeaf<c10::TypePtr>& next);

c10::IValue build_input(const Tree& tree, const c10::TypePtr& type, const NextLeaf<c10::IValue>& next);

// Names such as "batch.ids" and "state.0".
void add_leaf_names(const Tree& tree, const std::string& name, std::vector<std::string>& names);

// These insert nodes. A mixed dict of outputs holds Any. `counts_keys` refuses a dict with further ones.
void unpack_input(const Tree& tree, Value* input, bool counts_keys, std::vector<Value*>& leaves);
Value* pack_output(Graph& graph, const Tree& tree, const NextLeaf<Value*>& next);

}  // namespace mpsrun::pt2
