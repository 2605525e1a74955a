#include "engine/mlx/node_roles.h"

#include "graph/ir/operator_kinds.h"

namespace mpsrun {
namespace {

// An object would lose its identity in a region's results.
bool is_plain_data(const c10::TypePtr& type) {
  using Kind = c10::TypeKind;
  static const std::set<Kind> others{Kind::ClassType,  Kind::InterfaceType, Kind::AnyType,     Kind::FunctionType,
                                     Kind::FutureType, Kind::AwaitType,     Kind::CapsuleType, Kind::GeneratorType};
  return !others.contains(type->kind()) && std::ranges::all_of(type->containedTypes(), is_plain_data);
}

bool has_plain_data(c10::ArrayRef<const Value*> values) {
  return std::ranges::all_of(values, [](const Value* value) { return is_plain_data(value->type()); });
}

bool reads_no_elements(const Node& node, const Stack& arguments) {
  static const OperatorNames containers(
      "ListConstruct TupleConstruct DictConstruct ListUnpack TupleUnpack TupleIndex TupleSlice __getitem__ "
      "unchecked_cast __is__ __isnot__");
  static const OperatorNames take_only_shape(
      "zeros_like ones_like full_like empty_like new_zeros new_ones new_full new_empty");
  return tensors_in(arguments).empty() || containers.has(node) || take_only_shape.has(node) ||
         reads_only_metadata(node);
}

bool updates_running_statistics(const Node& node, const Stack& arguments) {
  const auto statistics = named_argument(node, arguments, "running_mean");
  const auto is_on = [&](const char* name) { return named_argument(node, arguments, name).value_or(false).toBool(); };
  return statistics && !tensors_in(*statistics).empty() && (is_on("training") || is_on("use_input_stats"));
}

}  // namespace

bool follows_from_signature(const Node& node, const Stack& arguments) {
  const c10::FunctionSchema* schema = node.maybeSchema();
  const bool is_pure = (node.kind().is_aten() || node.kind().is_prim()) && node.blocks().empty() &&
                       !node.hasSideEffects() && !node.isNondeterministic() &&
                       (schema == nullptr || !schema->is_mutable());
  return is_pure && has_plain_data(node.inputs()) && has_plain_data(node.outputs()) &&
         reads_no_elements(node, arguments);
}

std::string objection_to_effects(const Node& node, const Stack& arguments) {
  if (draws_random_numbers(node, arguments)) return "it draws random numbers";
  if (updates_running_statistics(node, arguments)) return "it updates running statistics";
  for (size_t i = 0; i < arguments.size(); ++i) {
    if (writes_to_input(node, i) && (i > 0 || !arguments[i].isTensor() || is_view(node)))
      return "it writes to an argument";
  }
  return {};
}

bool only_stores(const Node& node) {
  static const OperatorNames stores("copy fill zero");
  return stores.has(node) && writes_to_input(node, 0);
}

bool has_computed(const Node& node, const Stack& arguments, const Stack& results) {
  if (!is_operator(node) || only_stores(node)) return false;
  const std::vector<at::Tensor> operands = tensors_in(arguments);
  const bool may_be_view = is_view(node) || !node.schema().is_mutable();
  const auto is_idle = [&](const at::Tensor& result) {
    const auto shares_memory = [&](const at::Tensor& operand) {
      return operand.has_storage() && result.is_alias_of(operand);
    };
    return result.numel() == 0 || (may_be_view && result.has_storage() && std::ranges::any_of(operands, shares_memory));
  };
  return !std::ranges::all_of(tensors_in(results), is_idle);
}

}  // namespace mpsrun
