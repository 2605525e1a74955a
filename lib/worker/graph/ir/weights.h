// The tensors that a model carries, wherever it keeps them.
#pragma once

#include "graph/ir/graph.h"

namespace mpsrun {

struct Weight {
  // Module::to moves only the first two kinds.
  enum class Kind : uint8_t { Parameter, Buffer, Attribute, Constant };

  std::string name;
  Kind kind = Kind::Parameter;
  c10::ScalarType dtype = at::kFloat;
  int64_t elements = 0;
  const Value* value = nullptr;  // Where the graph first has it.
  const Node* reader = nullptr;  // The first node of the graph that uses it.

  int64_t bytes() const { return elements * static_cast<int64_t>(c10::elementSize(dtype)); }
  std::string label() const { return kind == Kind::Constant ? "a constant in the graph" : "weight " + name; }
};

// Those that the graph uses. The 0-dim constants in which tracing stores plain numbers are left out.
std::vector<Weight> weights_of(const torch::jit::Module& module, Graph& graph);

// Those that any of the graphs use, and the attributes that none does.
std::vector<Weight> every_weight(const torch::jit::Module& module, const std::vector<std::shared_ptr<Graph>>& graphs);

// The floating dtype that most elements have.
std::optional<c10::ScalarType> main_dtype(const std::vector<Weight>& weights);

}  // namespace mpsrun
