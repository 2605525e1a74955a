#include "graph/adapt/workarounds.h"

#include <ranges>

#include "data/tensor/dtype.h"
#include "graph/adapt/placement/left_behind.h"
#include "graph/adapt/selector.h"
#include "graph/ir/dead_code.h"
#include "graph/ir/deferred_weights.h"
#include "graph/ir/operator_kinds.h"
#include "graph/ir/source_lines.h"
#include "graph/runtime/intercept.h"

namespace mpsrun {
namespace {

using torch::jit::WithInsertPoint;
using Convert = std::function<Value*(Value*)>;

constexpr const char* adding_optional_bias = R"(
def call(product: Tensor, bias: Optional[Tensor]):
    return product if bias is None else product + bias
)";

c10::Symbol narrowing_mark() { return c10::Symbol::attr("mpsrun_narrows"); }

// Converts each tensor that the node takes. What it changes in place is written back.
void convert_operands(Node& node, const Convert& convert) {
  Graph& graph = *node.owningGraph();
  for (const size_t i : operands_of(node)) {
    const WithInsertPoint before(&node);
    Value* operand = node.input(i);
    if (is_operand_list(operand)) {
      std::vector<Value*> items = operand->node()->inputs().vec();
      for (Value*& item : items) item = is_tensor(item) ? convert(item) : item;
      node.replaceInput(i, graph.insertNode(graph.createList(operand->type()->containedType(0), items))->output());
    } else if (is_tensor(operand)) {
      node.replaceInput(i, convert(operand));
    }
    if (!writes_to_input(node, i) || node.input(i) == operand) continue;
    for (Value* result : node.outputs()) {
      if (written_input(node, result->offset()) == i) result->replaceAllUsesWith(operand);
    }
    const WithInsertPoint after(node.next());
    graph.insert(c10::aten::copy_, {operand, node.input(i)});
  }
}

// The strides of a result decide whether a later reshape is a view. An elementwise result has those of its first
// operand, and where that one is broadcast, those of the next. So has a conjunction of them, taken from the last.
void keep_layout_of_result(Node& node) {
  const bool is_elementwise = is_pointwise(node) || node.kind() == c10::aten::where;
  if (!is_elementwise || node.schema().is_mutable() || node.outputs().size() != 1 || !is_tensor(node.output())) return;
  Graph& graph = *node.owningGraph();
  const torch::jit::use_list uses = node.output()->uses();
  const WithInsertPoint after(node.next());
  Value* layout = nullptr;
  for (Value* operand : std::views::reverse(node.inputs())) {
    const auto constant = constant_tensor(operand);
    if (!is_tensor(operand) || (constant && constant->dim() == 0)) continue;
    layout = layout == nullptr ? operand : graph.insert(c10::aten::logical_and, {operand, layout});
  }
  if (layout == nullptr) return;
  Value* dtype = graph.insert(c10::prim::dtype, {node.output()});
  Value* blank = graph.insert(c10::aten::zeros_like, {layout}, {{"dtype", dtype}});
  Value* result = graph.insert(c10::aten::copy_, {blank, node.output()});
  for (const torch::jit::Use& use : uses) use.user->replaceInput(use.offset, result);
}

std::map<const Value*, c10::ScalarType> find_half_values(const Program& program, const Stack& inputs,
                                                         const Device& device) {
  std::map<const Value*, c10::ScalarType> half;
  const std::function<void(const Value*, const c10::IValue&)> note = [&](const Value* value, const c10::IValue& held) {
    if (held.isTensor() && is_half(held.toTensor())) half[value] = held.toTensor().scalar_type();
    for (size_t i = 0; is_operand_list(value) && i < value->node()->inputs().size(); ++i)
      note(value->node()->input(i), held.toListRef()[i]);
  };
  dry_run_on_cpu(program, device, inputs, [&](const Node& node, Stack& stack, torch::jit::Operation& kernel) {
    for (size_t i = 0; i < stack.size(); ++i) note(node.input(i), stack[i]);
    kernel(stack);
    for (size_t i = 0; i < stack.size(); ++i) note(node.output(i), stack[i]);
  });
  return half;
}

void compute_in_float32(const Program& program, const Stack& inputs, const Device& device,
                        const std::vector<Node*>& nodes) {
  Graph& graph = *program.graph;
  const auto half = find_half_values(program, inputs, device);
  const std::set<const Value*> written = written_values(program.graph);
  std::map<const Value*, Value*> wide_results;
  const auto cast = [&](Value* value, c10::ScalarType dtype) {
    return graph.insert(c10::aten::to, {value, static_cast<int64_t>(dtype)});
  };

  for (Node* node : nodes) {
    convert_operands(*node, [&](Value* operand) {
      if (wide_results.contains(operand)) return wide_results.at(operand);
      return half.contains(operand) || narrows_after_float32(*operand->node()) ? cast(operand, at::kFloat) : operand;
    });
    const WithInsertPoint after(node->next());
    for (Value* result : node->outputs()) {
      if (!half.contains(result) || written_input(*node, result->offset())) continue;
      Value* narrow = cast(result, half.at(result));
      narrow->node()->i_(narrowing_mark(), 1);
      result->replaceAllUsesAfterNodeWith(narrow->node(), narrow);
      if (!written.contains(result)) wide_results[narrow] = result;
    }
  }
}

std::vector<Node*> select(Graph& graph, const std::vector<std::string>& selectors, const std::string& flag,
                          const std::string& effect, Findings& findings) {
  const std::vector<const Node*> selected = select_operators(graph, selectors, flag, findings);
  std::vector<Node*> nodes = all_nodes(graph);
  std::erase_if(nodes, [&](const Node* node) { return std::ranges::count(selected, node) == 0; });
  for (const Node* node : nodes)
    add_once(findings,
             {FindingKind::Workaround, Severity::Repaired, op_name(*node) + effect, where_of(*node), op_name(*node)});
  return nodes;
}

}  // namespace

bool separate_biases(Graph& graph) {
  constexpr size_t bias_input = 2;
  bool has_changed = false;
  for (Node* node : all_nodes(graph)) {
    const bool is_linear = node->kind() == c10::aten::linear || (is_packed_layer(*node) && !is_embedding(*node));
    if (!is_linear || node->schema().is_mutable() || node->input(bias_input)->mustBeNone()) continue;
    Value* bias = node->input(bias_input);
    const WithInsertPoint before(node);
    node->replaceInput(bias_input, graph.insertConstant(c10::IValue()));
    const WithInsertPoint after(node->next());
    const torch::jit::use_list uses = node->output()->uses();
    Value* sum = is_tensor(bias) ? graph.insert(c10::aten::add, {node->output(), bias}, {}, node->sourceRange())
                                 : insert_script(graph, adding_optional_bias, {node->output(), bias}, node);
    for (const torch::jit::Use& use : uses) use.user->replaceInput(use.offset, sum);
    has_changed = true;
  }
  return has_changed;
}

bool narrows_after_float32(const Node& node) { return node.hasAttribute(narrowing_mark()); }

Finding requested_fallback(const Node& node) {
  return {.kind = FindingKind::CpuFallback,
          .severity = Severity::Repaired,
          .message = op_name(node) + " runs on the CPU: --cpu-op asks for it",
          .where = where_of(node),
          .op = op_name(node),
          .was_requested = true};
}

std::vector<const Node*> direct_to_host(const Program& program, const Stack& inputs, const Device& device,
                                        const Workarounds& workarounds, PlacementConstraints& constraints,
                                        Findings& findings) {
  if (!device.needs_placement() || workarounds.cpu_ops.empty()) return {};
  std::vector<const Node*> nodes = select_operators(*program.graph, workarounds.cpu_ops, "--cpu-op", findings);
  const DeviceAnalysis analysis(program, inputs, device);
  std::erase_if(nodes, [&](const Node* node) { return !analysis.is_meant_for_device(*node); });
  for (const Node* node : nodes) {
    constraints.on_host.insert(node);
    add_once(findings, requested_fallback(*node));
  }
  return nodes;
}

Program with_workarounds(const Program& program, const Stack* inputs, const Device& device,
                         const Workarounds& workarounds, Findings& findings) {
  if (workarounds.contiguous_ops.empty() && workarounds.float32_ops.empty()) return program;
  Program changed = program.copy();
  Graph& graph = *changed.graph;
  const std::vector<Node*> wide =
      select(graph, workarounds.float32_ops, "--float32-op", " computes in float32", findings);
  if (inputs && !wide.empty()) compute_in_float32(changed, *inputs, device, wide);
  for (Node* node : select(graph, workarounds.contiguous_ops, "--contiguous-op", " gets contiguous inputs", findings)) {
    keep_layout_of_result(*node);
    convert_operands(*node, [&](Value* operand) {
      const auto constant = constant_tensor(operand);
      return constant ? graph.insertConstant(materialized(*constant).contiguous())
                      : graph.insert(c10::aten::contiguous, {operand});
    });
  }
  remove_dead_code(changed.graph);
  return changed;
}

}  // namespace mpsrun
