#include "graph/ir/operator_kinds.h"

#include <torch/csrc/jit/ir/constants.h>

#include "base/text.h"

namespace mpsrun {
namespace {

c10::Symbol quantizing_mark() { return c10::Symbol::attr("mpsrun_quantizes"); }

}  // namespace

OperatorNames::OperatorNames(std::string_view names) {
  for (const std::string& name : split(names, ' ')) names_.insert(name);
}

std::string OperatorNames::plain_name(const Node& node) {
  std::string name = node.kind().is_aten() || node.kind().is_prim() ? node.kind().toUnqualString() : op_name(node);
  if (name.ends_with('_') && !name.ends_with("__")) name.pop_back();
  return name;
}

bool is_packed_layer(const Node& node) {
  static const c10::Symbol linear = c10::Symbol::fromQualString("mpsrun::packed_linear");
  return node.kind() == linear || (is_embedding(node) && !node.kind().is_aten());
}

bool is_embedding(const Node& node) {
  static const c10::Symbol packed = c10::Symbol::fromQualString("mpsrun::packed_embedding");
  return node.kind() == c10::aten::embedding || node.kind() == packed;
}

bool quantizes(const Node& node) { return contains(op_name(node), "quantize") || node.hasAttribute(quantizing_mark()); }
void mark_as_quantizing(Node& node) { node.i_(quantizing_mark(), 1); }

bool reads_only_metadata(const Node& node) {
  static const OperatorNames readers(
      "size dim numel len is_floating_point is_complex dtype device layout is_cpu is_cuda is_mps is_nested is_sparse "
      "is_quantized shape");
  return readers.has(node);
}

bool hides_an_alias(const Node& node) {
  static const OperatorNames hiding(
      "type_as dropout feature_dropout alpha_dropout feature_alpha_dropout atleast_1d atleast_2d atleast_3d "
      "broadcast_tensors meshgrid cartesian_prod conj_physical sum_to_size diff to_dense dequantize _unsafe_view "
      "unsafe_chunk unsafe_split unsafe_split_with_sizes histogramdd");
  if (node.kind() != c10::aten::einsum) return hiding.has(node) && is_operator(node) && !aliased_input(node);
  // With one operand, it may be only a transposition.
  const Node* operands = node.input(1)->node();
  return operands->kind() != c10::prim::ListConstruct || operands->inputs().size() == 1;
}

bool makes_new_tensors(const Node& node) {
  const auto may_alias = [](const c10::Argument& result) { return result.alias_info() != nullptr; };
  return (node.kind().is_aten() || is_packed_layer(node)) && is_operator(node) && !hides_an_alias(node) &&
         std::ranges::none_of(node.schema().returns(), may_alias);
}

bool draws_random_numbers(const Node& node, c10::ArrayRef<c10::IValue> arguments) {
  const auto is_zero = [&](const char* name) {
    const auto amount = named_argument(node, arguments, name);
    return amount && amount->isScalar() && amount->toScalar().toDouble() == 0;
  };
  return node.isNondeterministic() &&
         std::ranges::none_of(std::array{"train", "training", "dropout", "dropout_p"}, is_zero);
}

std::optional<c10::IValue> named_argument(const Node& node, c10::ArrayRef<c10::IValue> arguments,
                                          const std::string& name) {
  const auto index = node.schema().argumentIndexWithName(name);
  if (!index || arguments[static_cast<size_t>(*index)].isNone()) return std::nullopt;
  return arguments[static_cast<size_t>(*index)];
}

std::vector<const Node*> nodes_in_training_mode(Graph& graph) {
  std::vector<const Node*> found;
  for (const Node* node : all_nodes(graph)) {
    // Without running statistics, a batch norm is "training" in eval mode too.
    const Value* statistics = named_input(*node, "running_mean");
    const Value* flag = statistics && is_tensor(statistics) ? named_input(*node, "training") : nullptr;
    if (contains(op_name(*node), "dropout") && named_input(*node, "p")) {
      const std::optional<double> share = torch::jit::constant_as<double>(named_input(*node, "p"));
      // Attention sets its share to 0 in eval mode, and then branches on that.
      const bool is_chosen_by_mode = !share && named_input(*node, "p")->node()->kind() == c10::prim::If;
      if (share != 0.0 && !is_chosen_by_mode) flag = named_input(*node, "train");
    }
    if (flag && torch::jit::constant_as<bool>(flag) == true) found.push_back(node);
  }
  return found;
}

}  // namespace mpsrun
