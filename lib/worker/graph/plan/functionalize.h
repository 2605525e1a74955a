// Turns the writes to a model's state and inputs into pure updates, so that the rewrites of a plan see no write.
//
//   self.cache.index_copy_(2, position, key)         cache = self.cache.index_copy(2, position, key)
//   return attend(query, self.cache)           ->    return (self.cache, cache), attend(query, cache)
//
// The new output holds the stores: each tensor that was written, and its new value. stores.h carries them out.
#pragma once

#include "data/tensor/nested.h"
#include "graph/ir/graph.h"

namespace mpsrun {

// Whether it is worth trying: the graph writes in place, and only to tensors.
bool may_be_functionalized(Graph& graph);

// For a specialized graph in which written tensors have their sizes too, and for calls like `arguments`, in which two
// tensors are one or share no memory. Returns the positions of the stores that replace only a part of their tensor.
// Nothing if there is no store, or some write has no pure form; the graph is then of no use.
std::optional<std::vector<size_t>> functionalize(Graph& graph, const Stack& arguments);

}  // namespace mpsrun
