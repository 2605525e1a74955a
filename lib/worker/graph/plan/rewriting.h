// What the rewrites of a specialized graph share.
#pragma once

#include "graph/ir/graph.h"

namespace mpsrun {

using Sizes = std::vector<int64_t>;

// Nothing for a tensor that may not be rewritten.
std::optional<Sizes> sizes_of(const Value* value);
// For one that is known to have them, as the ends of an `is_plain` node do. Throws otherwise.
Sizes fixed_sizes(const Value* value);

std::optional<c10::ScalarType> dtype_of(const Value* value);

// Whether the node is this operator, and both its first input and its result may be rewritten.
bool is_plain(const Node* node, c10::Symbol kind);

// A constant that is a real number, or a tensor of one with no dimensions.
std::optional<double> number_of(const Value* value);

// Whether it is `a + b` or `a - b` with no factor, as `kind` says.
bool is_unscaled(const Node* node, c10::Symbol kind);

// For a plain permute, transpose or mT: the dimension of the input that each of the result is.
std::optional<Sizes> permutation_of(const Node* node);

// The one node that reads the value, if it is in the same block.
Node* sole_reader(const Value* value);

// The nodes outside all blocks, as they are now.
std::vector<Node*> top_nodes(Graph& graph);

// Also takes tensors that have no storage, as packed weights do not.
Value* insert_tensor(Graph& graph, const at::Tensor& tensor);

// An operator at the insert point, with the source line and the module of `like`.
Value* insert_like(Node& like, c10::Symbol kind, at::ArrayRef<Value*> inputs);

void replace(Value* old, Value* with);

// A weight and an optional bias that are constants.
struct Layer {
  Value* input = nullptr;
  at::Tensor weight;
  std::optional<at::Tensor> bias;
};
std::optional<Layer> as_linear(Node& node);

// In two dimensions, and not transposed.
struct Convolution : Layer {
  Sizes stride;
  Sizes padding;
  Sizes dilation;
  int64_t groups = 1;
};
std::optional<Convolution> as_convolution(Node& node);

// `value + other`, with equal shapes and dtypes, where that is the only use of the value.
struct Residual {
  Node* sum = nullptr;
  Value* other = nullptr;
};
std::optional<Residual> residual_after(Value* value);

// The name under which a fused node is profiled.
void name_after(Node& fused, const Node& main);
std::string profiled_name(const Node& node);

}  // namespace mpsrun
