#include "tasks/classify/sigmoid_outputs.h"

#include <torch/csrc/jit/ir/constants.h>

#include <set>

namespace mpsrun {
namespace {

// "sigmoid" for aten::sigmoid and aten::sigmoid_.
std::string plain_name(const Node& node) {
  std::string name = node.kind().toUnqualString();
  if (name.ends_with('_') && !name.starts_with('_')) name.pop_back();
  return name;
}

bool is_number_between_0_and_1(const Value* value) {
  const auto constant = torch::jit::toIValue(value);
  if (!constant || !constant->isScalar()) return false;
  return constant->toScalar().toDouble() >= 0 && constant->toScalar().toDouble() <= 1;
}

// 1 + exp(x), in either order.
bool adds_exponential(const Value* value) {
  return plain_name(*value->node()) == "add" && std::ranges::any_of(value->node()->inputs(), [](const Value* term) {
           return plain_name(*term->node()) == "exp";
         });
}

bool squashes(const Node& node) {
  const std::string name = plain_name(node);
  if (name == "clamp" || name == "clip" || name == "hardtanh")
    return is_number_between_0_and_1(node.input(1)) && is_number_between_0_and_1(node.input(2));
  if (name == "reciprocal" || name == "div") return adds_exponential(node.input(name == "div" ? 1 : 0));
  if (name == "exp") return plain_name(*node.input(0)->node()) == "log_sigmoid";
  return name == "sigmoid" || name == "hardsigmoid" || name == "special_expit";
}

bool keeps_first_operand(const Node& node) {
  static const std::set<std::string> names{"__getitem__",
                                           "_to_copy",
                                           "adaptive_avg_pool1d",
                                           "adaptive_avg_pool2d",
                                           "adaptive_max_pool1d",
                                           "adaptive_max_pool2d",
                                           "amax",
                                           "amin",
                                           "avg_pool1d",
                                           "avg_pool2d",
                                           "clamp",
                                           "clip",
                                           "clone",
                                           "cpu",
                                           "dropout",
                                           "flip",
                                           "gather",
                                           "index",
                                           "index_select",
                                           "masked_fill",
                                           "max",
                                           "max_pool1d",
                                           "max_pool2d",
                                           "mean",
                                           "min",
                                           "nan_to_num",
                                           "pow",
                                           "repeat",
                                           "rsub",
                                           "sqrt",
                                           "sum",
                                           "to",
                                           "type_as",
                                           "ListUnpack",
                                           "TupleUnpack"};
  return (is_operator(node) && is_view(node)) || names.contains(plain_name(node));
}

bool combines_operands(const Node& node) {
  static const std::set<std::string> names{"add",     "cat", "concat", "div",          "maximum",
                                           "minimum", "mul", "stack",  "ListConstruct"};
  return names.contains(plain_name(node));
}

// A trace holds a plain number as a tensor.
bool is_computed_tensor(const Value* value) {
  return can_hold_tensors(value->type()) && value->node()->kind() != c10::prim::Constant;
}

class SigmoidSearch {
 public:
  // In the graph's order, so that each operand is known before its use.
  explicit SigmoidSearch(Graph& graph) {
    for (const Node* node : all_nodes(graph)) visit(*node);
  }

  void add_leaves(const Value* value, std::vector<bool>& leaves) const {
    const Node& node = *value->node();
    const bool is_dict = node.kind() == c10::prim::DictConstruct;
    if (!is_dict && node.kind() != c10::prim::TupleConstruct && node.kind() != c10::prim::ListConstruct) {
      leaves.push_back(holds(value));
      return;
    }
    // A dict's inputs are its keys and values in turn.
    for (size_t i = is_dict ? 1 : 0; i < node.inputs().size(); i += is_dict ? 2 : 1) add_leaves(node.input(i), leaves);
    if (node.inputs().empty() && holds(value)) leaves.push_back(true);
  }

 private:
  bool holds(const Value* value) const {
    if (value->node()->kind() != c10::prim::If) return found_.contains(value);
    return std::ranges::all_of(value->node()->blocks(),
                               [&](const Block* block) { return holds(block->outputs()[value->offset()]); });
  }

  bool gives_probabilities(const Node& node) const {
    if (squashes(node)) return true;
    if (keeps_first_operand(node)) return holds(node.input(0));
    const auto is_held = [&](const Value* operand) { return holds(operand); };
    return combines_operands(node) && std::ranges::any_of(node.inputs(), is_held) &&
           std::ranges::all_of(node.inputs(),
                               [&](const Value* operand) { return holds(operand) || !is_computed_tensor(operand); });
  }

  void visit(const Node& node) {
    if (node.inputs().empty()) return;
    const std::string name = plain_name(node);
    if ((name == "append" || name == "_set_item") && holds(node.inputs().back())) found_.insert(node.input(0));
    if (!gives_probabilities(node)) return;
    found_.insert(node.outputs().begin(), node.outputs().end());
    if (is_operator(node) && writes_to_input(node, 0)) found_.insert(node.input(0));
  }

  std::set<const Value*> found_;
};

}  // namespace

std::vector<bool> outputs_from_sigmoid(Graph& graph) {
  const SigmoidSearch search(graph);
  std::vector<bool> leaves;
  for (const Value* output : graph.outputs()) search.add_leaves(output, leaves);
  return leaves;
}

}  // namespace mpsrun
