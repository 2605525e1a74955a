// Writes new operators into a specialized graph, with their sizes, so that later rewrites can go on with them.
#pragma once

#include "graph/plan/rewriting.h"

namespace mpsrun {

// An operator on constants is computed at once, and one that is already there is used again. So a mask or a table
// that many layers need is made once.
class Builder {
 public:
  explicit Builder(Graph& graph) : graph_(graph) {}

  // New operators go before this node, and take its source line.
  void move_before(Node& node) { place_ = &node; }

  // The result has these sizes, and the dtype of the last operand that has a floating one, or else of the first.
  Value* call(c10::Symbol kind, const std::vector<torch::jit::NamedValue>& operands, const Sizes& sizes);

  Value* constant(const at::Tensor& tensor);
  Value* reshape(Value* value, const Sizes& sizes);
  Value* narrow(Value* value, int64_t dimension, int64_t start, int64_t length);
  Value* concatenate(Value* first, Value* second, int64_t dimension);

 private:
  Value* reusable(const std::string& key) const;

  Graph& graph_;
  Node* place_ = nullptr;
  std::map<std::string, Value*> made_;
};

// For tensors that go with this one.
at::TensorOptions options_of(const Value* value);

}  // namespace mpsrun
