// What a graph does with the tensors that go with token ids.
#pragma once

#include <set>

#include "data/inputs/text_role.h"
#include "graph/ir/graph.h"

namespace mpsrun {

// A score that is lowered by this much counts for nothing in a softmax.
constexpr double closing_score = -1000;

struct TokenUses {
  std::set<TextRole> roles;  // Each that some use speaks for.
  // Picking tokens or summing over them has other purposes too, so these can only speak against a name.
  std::set<TextRole> likely_roles;
  bool may_be_square = false;  // It masks the scores of attention as it is, and so may be causal.
  bool needs_bool = false;
  bool needs_number = false;
  std::vector<const Node*> embeddings;  // Those that it indexes.
  std::set<int64_t> first_rows;         // For each, the row after that of its padding.
};

// Of one of the graph's inputs, whose dtype the file may tell.
TokenUses token_uses_of(const Value* input, std::optional<c10::ScalarType> dtype, Graph& graph,
                        const torch::jit::Module& module);

// Whether it may read the last of this many tokens: by its position, or as a recurrent layer's final state.
bool reads_from_end(Graph& graph, int64_t length);

// Whether its ids reach a recurrent or attention layer of PyTorch that takes their first dimension for the tokens.
bool is_read_sequence_first(size_t parameter, Graph& graph, const torch::jit::Module& module);

}  // namespace mpsrun
