// Questions that many passes ask of a TorchScript graph.
#pragma once

#include <torch/csrc/jit/api/module.h>
#include <torch/csrc/jit/ir/ir.h>

#include <optional>
#include <string>
#include <vector>

namespace mpsrun {

using torch::jit::Block;
using torch::jit::Graph;
using torch::jit::Node;
using torch::jit::Value;

// In order, with the nodes of a block after its owner. Copies of a graph list their nodes alike.
std::vector<Node*> all_nodes(Graph& graph);

// Of every method and function in the file.
std::vector<Node*> all_code(const torch::jit::Module& module);

// The node itself or the one around it that is in this block, if any.
inline const Node* ancestor_in(const Block* block, const Node* node) {
  while (node != nullptr && node->owningBlock() != block) node = node->owningBlock()->owningNode();
  return node;
}

// A block's return stands for the block's owner, which is null for the graph's own block.
inline const Node* owner_if_return(const Node* node) {
  return node->kind() == c10::prim::Return ? node->owningBlock()->owningNode() : node;
}

// "aten::conv2d"
inline std::string op_name(const Node& node) { return node.kind().toQualString(); }

inline bool is_tensor(const Value* value) { return value->type()->kind() == c10::TypeKind::TensorType; }

// Tensor, or a container or optional that can hold one.
bool can_hold_tensors(const c10::TypePtr& type);

// A node that reads or makes tensors through a kernel, unlike control flow and the handling of containers.
bool is_operator(const Node& node);

bool is_pointwise(const Node& node);

// The input of an operator that its result aliases or that it writes to, if there is one.
std::optional<size_t> aliased_input(const Node& node);
bool writes_to_input(const Node& node, size_t index);

// An operator whose result may be a view of its input, and which changes no value.
bool is_view(const Node& node);

// The input that an in-place or out= operator returns as this result.
std::optional<size_t> written_input(const Node& node, size_t result);

// The input of this name in the operator's schema, or null.
Value* named_input(const Node& node, const std::string& name);

inline bool is_attribute_access(const Node& node) {
  return node.kind() == c10::prim::GetAttr || node.kind() == c10::prim::SetAttr;
}

inline bool is_device_constant(const Node& node) {
  return node.kind() == c10::prim::Constant && node.output()->type()->kind() == c10::TypeKind::DeviceObjType;
}

std::optional<at::Tensor> constant_tensor(const Value* value);

// A constant, or an attribute of `self` (the graph's first input) as it is now.
std::optional<c10::IValue> static_value(const Value* value, const torch::jit::Module& self);

// Inlines a function written in TorchScript at the insert point, and returns its result. If `like` is given, the
// new nodes take its source line.
Value* insert_script(Graph& graph, const std::string& source, at::ArrayRef<Value*> inputs, Node* like = nullptr);

// The prefix with a number, which the module does not have yet.
std::string new_attribute_name(const torch::jit::Module& module, const std::string& prefix);

// "encoder.layers.0.weight" for a chain of attribute reads from `self`; otherwise empty.
std::string attribute_path(const Value* value);

inline std::optional<at::Tensor> constant_tensor(const Node& node) {
  return node.kind() == c10::prim::Constant ? constant_tensor(node.output()) : std::nullopt;
}

inline bool is_autograd_call(const Node* node) {
  return node->kind() == c10::Symbol::aten("grad") || node->kind() == c10::aten::backward;
}

}  // namespace mpsrun
