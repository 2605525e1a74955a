// What operators do beyond what their schemas say.
#pragma once

#include <set>
#include <string_view>

#include "graph/ir/graph.h"

namespace mpsrun {

// Operators by name, as in "relu gelu quantized::add". An in-place operator counts as its plain form.
class OperatorNames {
 public:
  explicit OperatorNames(std::string_view names);
  bool has(const Node& node) const { return names_.contains(plain_name(node)); }

  // "relu" for aten::relu_. Only aten:: and prim:: are left out.
  static std::string plain_name(const Node& node);

 private:
  std::set<std::string> names_;
};

// One of graph/quantize's two operators. Like most of ATen's, it only computes its result.
bool is_packed_layer(const Node& node);

// Plain or packed. Its first inputs are the table and the indices.
bool is_embedding(const Node& node);

// It rounds values to 8 bits or fewer, where a rounding error before it can move one by a whole step.
bool quantizes(const Node& node);
void mark_as_quantizing(Node& node);

// It reads only a tensor's shape, dtype or device, or a container's length.
bool reads_only_metadata(const Node& node);

// Its result may be its input or a view of it, although its schema says otherwise and libtorch believes that.
bool hides_an_alias(const Node& node);

// Its results are tensors that share memory with nothing else.
bool makes_new_tensors(const Node& node);

// With these arguments. Dropout and attention draw none in eval mode.
bool draws_random_numbers(const Node& node, c10::ArrayRef<c10::IValue> arguments);

// Dropout and batch norm nodes that a trace recorded in training mode.
std::vector<const Node*> nodes_in_training_mode(Graph& graph);

// The argument of this name. Nothing if the operator has none, or it is None.
std::optional<c10::IValue> named_argument(const Node& node, c10::ArrayRef<c10::IValue> arguments,
                                          const std::string& name);

}  // namespace mpsrun
