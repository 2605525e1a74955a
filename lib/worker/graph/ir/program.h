// A model reduced to one graph and the object that holds its state: what every pass works on.
#pragma once

#include <set>

#include "data/tensor/nested.h"
#include "graph/ir/graph.h"

namespace mpsrun {

struct Program {
  std::shared_ptr<Graph> graph;  // Its first input is `self`.
  torch::jit::Module self;

  // A graph of its own over the same tensors.
  Program copy() const { return {graph->copy(), self}; }
};

// For each node of `copy`, the node of `original` that it was copied from.
std::unordered_map<const Node*, const Node*> origins(Graph& copy, Graph& original);

// Whether it is read only in lists of a recurrent layer's weights. libtorch takes all tensors in lists to alias each
// other, and so would take a write to the layer's state for one to its weights.
bool is_only_a_recurrent_weight(const Value* tensor);

// The values that something in the graph may write to, directly or through a view.
// An input, attribute or constant that is a container counts if one of its items does.
std::set<const Value*> written_values(const std::shared_ptr<Graph>& graph);

// The same, as freezing reads it: an attribute shares no memory with an argument, such as a list of caches.
std::set<const Value*> written_values_once_frozen(const std::shared_ptr<Graph>& graph);

// The same for a call whose tensors share no memory with the model's, as no uploaded input does. libtorch would take a
// write to the state for one to each input too.
std::set<const Value*> written_in_call(const std::shared_ptr<Graph>& graph);

// The attributes in which a call can leave something behind for the next one.
std::vector<std::string> state_of(Graph& graph, const std::set<const Value*>& written);

}  // namespace mpsrun
