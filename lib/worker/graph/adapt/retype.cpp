#include "graph/adapt/retype.h"

#include <ATen/ops/where.h>
#include <torch/csrc/jit/ir/constants.h>

#include "base/text.h"
#include "base/wording.h"
#include "data/tensor/dtype.h"
#include "data/tensor/nested.h"
#include "device/transfer.h"
#include "graph/ir/dead_code.h"
#include "graph/ir/deferred_weights.h"
#include "graph/ir/operator_kinds.h"
#include "graph/runtime/intercept.h"

namespace mpsrun {
namespace {

using torch::jit::WithInsertPoint;

// `view(dtype)` reinterprets bits, and is no cast.
Value* dtype_argument(const Node& node) {
  return is_operator(node) && node.kind() != c10::aten::view ? named_input(node, "dtype") : nullptr;
}

// The dtype that `dtype_cast` makes of this int or Optional[int], as code in the graph.
Value* insert_retyped(Graph& graph, Value* dtype, const DtypeCast& dtype_cast, Node& like) {
  const bool optional = dtype->type()->kind() != c10::TypeKind::IntType;
  std::string source =
      optional ? "def retyped(dtype: Optional[int]) -> Optional[int]:\n  if dtype is None:\n    return None\n"
               : "def retyped(dtype: int) -> int:\n";
  for (const c10::ScalarType old : {at::kHalf, at::kBFloat16, at::kFloat, at::kDouble, at::kComplexDouble}) {
    if (dtype_cast(old) != old)
      source +=
          concat("  if dtype == ", static_cast<int>(old), ":\n    return ", static_cast<int>(dtype_cast(old)), '\n');
  }
  return insert_script(graph, source + "  return dtype\n", {dtype}, &like);
}

// It is held in an attribute or an argument. One that is read from a tensor follows that tensor.
bool is_chosen_at_run_time(const Value* dtype) {
  const c10::Symbol source = dtype->node()->kind();
  return source != c10::prim::Constant && source != c10::prim::dtype && !dtype->mustBeNone() &&
         dtype->type()->isSubtypeOf(*c10::OptionalType::create(c10::IntType::get()));
}

bool is_castable_result(const Node& node, size_t index) {
  return is_tensor(node.output(index)) && !written_input(node, index) && node.kind() != c10::prim::NumToTensor;
}

// Finds the sines and cosines of positions, with all that leads to them.
class AngleFinder {
 public:
  AngleFinder(const Program& program, const Stack* inputs) : program_(program) {
    for (const Value* parameter : program.graph->inputs().slice(1)) {
      const auto is_floating = [](const at::Tensor& tensor) { return tensor.is_floating_point(); };
      if (inputs == nullptr || std::ranges::any_of(tensors_in(inputs->at(parameter->offset() - 1)), is_floating))
        floating_inputs_.insert(parameter);
    }
  }

  std::set<const Node*> find() const {
    std::set<const Node*> all;
    for (const Node* node : program_.graph->nodes()) {
      std::set<const Node*> own;
      const bool is_sine = node->kind() == c10::aten::sin || node->kind() == c10::aten::cos;
      if (is_sine && add_ancestors(node->output(), own)) all.merge(own);
    }
    return all;
  }

 private:
  // Adds the nodes that `value` is computed from. False if it depends on a large weight, a floating input or a write.
  bool add_ancestors(const Value* value, std::set<const Node*>& nodes) const {
    const Node& last = *value->node();
    if (last.kind() == c10::prim::Param) return !floating_inputs_.contains(value);
    if (reads_only_metadata(last) || !nodes.insert(&last).second) return true;
    const c10::IValue stored = static_value(value, program_.self).value_or(c10::IValue());
    if (stored.isTensor() && stored.toTensor().defined() &&
        is_large_weight(stored.toTensor().requires_grad() ? stored.toTensor().detach() : stored.toTensor()))
      return false;
    const bool writes = is_operator(last) && last.schema().is_mutable();
    return !writes && last.blocks().empty() &&
           std::ranges::all_of(last.inputs(), [&](const Value* input) { return add_ancestors(input, nodes); });
  }

  const Program& program_;
  std::set<const Value*> floating_inputs_;
};

// Attributes are cast whoever reads them, so a spared node gets the old dtype back.
void widen_for_spared(const std::set<const Node*>& spared, const Program& program) {
  for (Node* node : all_nodes(*program.graph)) {
    if (node->kind() != c10::prim::GetAttr || !spared.contains(node) || !is_tensor(node->output())) continue;
    const auto stored = static_value(node->output(), program.self);
    if (!stored || !stored->toTensor().is_floating_point()) continue;
    const auto old_dtype = static_cast<int64_t>(stored->toTensor().scalar_type());
    for (const torch::jit::Use& use : torch::jit::use_list(node->output()->uses())) {
      if (!spared.contains(use.user)) continue;
      const WithInsertPoint before(use.user);
      use.user->replaceInput(use.offset, program.graph->insert(c10::aten::to, {node->output(), old_dtype}));
    }
  }
}

void replace_outside(const std::set<const Node*>& spared, Value* old, Value* with) {
  for (const torch::jit::Use& use : torch::jit::use_list(old->uses())) {
    if (use.user != with->node() && !spared.contains(use.user)) use.user->replaceInput(use.offset, with);
  }
}

// What one run shows about the results that would keep their old dtype even with all their operands cast.
struct Sources {
  std::map<const Value*, c10::ScalarType> found;
  std::set<const Node*> not_reached;                             // In branches that other inputs may take.
  std::map<const Node*, std::set<c10::ScalarType>> dtypes_read;  // By each prim::dtype.
};

Sources find_sources(const Program& program, const Stack& inputs, const Device& device, const DtypeCast& dtype_cast,
                     const std::set<const Node*>& spared) {
  Sources sources;
  for (const Node* node : all_nodes(*program.graph)) {
    // Nothing becomes float64 without being asked to.
    if (!dtype_cast.only_float64 && makes_new_tensors(*node) && !requested_dtype(*node))
      sources.not_reached.insert(node);
  }
  const auto is_cast = [&](const at::Tensor& tensor) {
    return dtype_cast(tensor.scalar_type()) != tensor.scalar_type();
  };
  dry_run_on_cpu(program, device, inputs, [&](const Node& node, Stack& stack, torch::jit::Operation& kernel) {
    sources.not_reached.erase(&node);
    if (node.kind() == c10::prim::dtype) sources.dtypes_read[&node].insert(stack.front().toTensor().scalar_type());
    const Value* dtype = dtype_argument(node);
    const bool chooses_at_run_time = dtype && dtype->node()->kind() != c10::prim::Constant;
    const bool follows =
        !chooses_at_run_time && !spared.contains(&node) &&
        (requested_dtype(node) || std::ranges::any_of(tensors_in(stack), [&](const at::Tensor& operand) {
           return operand.dim() > 0 && is_cast(operand);
         }));
    kernel(stack);
    for (size_t i = 0; !follows && i < stack.size(); ++i) {
      if (!is_castable_result(node, i)) continue;
      const at::Tensor& result = stack[i].toTensor();
      if (result.defined() && is_cast(result)) sources.found[node.output(i)] = dtype_cast(result.scalar_type());
    }
  });
  return sources;
}

// A model that asks for a narrowed tensor's dtype is still told float64, and so takes the path that it takes on the
// CPU. Operators get the true one.
void keep_answering_float64(Node& question) {
  Graph& graph = *question.owningGraph();
  torch::jit::use_list uses = question.output()->uses();
  std::erase_if(uses, [](const torch::jit::Use& use) { return is_operator(*use.user); });
  if (uses.empty()) return;
  const std::string source = concat("def as_before(dtype: int) -> int:\n  return ", static_cast<int>(at::kDouble),
                                    " if dtype == ", static_cast<int>(at::kFloat), " else dtype\n");
  const WithInsertPoint after(question.next());
  Value* answer = insert_script(graph, source, {question.output()}, &question);
  for (const torch::jit::Use& use : uses) use.user->replaceInput(use.offset, answer);
}

class Caster {
 public:
  explicit Caster(const DtypeCast& dtype_cast) : dtype_cast_(dtype_cast), largest_(largest_value(dtype_cast.to)) {}

  // Masks hold finfo.min, and must stay finite: 0 * -inf is NaN.
  at::Tensor operator()(const at::Tensor& tensor) {
    const c10::ScalarType target = dtype_cast_(tensor.scalar_type());
    if (target == tensor.scalar_type()) return tensor;
    const std::optional<at::Tensor> clamped = clamped_for(tensor, dtype_cast_);
    if (clamped) ++clamped_;
    return clamped.value_or(tensor.detach()).to(target).set_requires_grad(tensor.requires_grad());
  }

  at::Tensor cast_constant(const at::Tensor& constant) {
    const c10::ScalarType target = dtype_cast_(constant.scalar_type());
    if (target == constant.scalar_type() || !is_large_weight(constant)) return (*this)(constant);
    const at::Tensor values = materialized(constant);
    if (clamped_for(values, dtype_cast_)) return (*this)(values);
    return deferred(constant, target, dtype_name(target),
                    [target](const at::Tensor& source) { return source.to(target); });
  }

  void cast_arguments(Node& node) {
    static const std::set<std::string> fills{"masked_fill", "masked_fill_", "fill_",     "full",
                                             "full_like",   "new_full",     "where",     "scalar_tensor",
                                             "tensor",      "clamp",        "clamp_min", "clamp_max"};
    static const std::set<std::string> floating_factories{"empty", "eye", "ones", "rand", "randn", "zeros"};
    Graph& graph = *node.owningGraph();
    const WithInsertPoint before(&node);
    const Value* dtype = dtype_argument(node);
    const std::optional<c10::ScalarType> requested = requested_dtype(node);
    for (size_t i = 0; i < node.inputs().size(); ++i) {
      if (requested && node.input(i) == dtype && node.schema().arguments()[i].name() == "dtype") {
        node.replaceInput(i, graph.insertConstant(static_cast<int64_t>(dtype_cast_(*requested))));
      }
      if (node.input(i) == dtype && is_chosen_at_run_time(dtype) && node.schema().arguments()[i].name() == "dtype")
        node.replaceInput(i, insert_retyped(graph, node.input(i), dtype_cast_, node));
      // Without a dtype, these make float32.
      if (node.input(i) == dtype && dtype->mustBeNone() && node.schema().arguments()[i].name() == "dtype" &&
          floating_factories.contains(node.kind().toUnqualString())) {
        node.replaceInput(i, graph.insertConstant(static_cast<int64_t>(dtype_cast_(at::kFloat))));
      }
      const auto number = node.input(i)->type()->kind() == c10::TypeKind::FloatType
                              ? torch::jit::constant_as<double>(node.input(i))
                              : std::nullopt;
      if (!number || !std::isfinite(*number) || std::abs(*number) <= largest_) continue;
      if (fills.contains(node.kind().toUnqualString()) || std::abs(*number) >= 1e38) {
        node.replaceInput(i, graph.insertConstant(std::copysign(largest_, *number)));
        ++clamped_;
      }
    }
  }

  size_t clamped() const { return clamped_; }

 private:
  DtypeCast dtype_cast_;
  double largest_;
  size_t clamped_ = 0;
};

}  // namespace

c10::ScalarType DtypeCast::operator()(c10::ScalarType dtype) const {
  if (dtype == at::kComplexDouble) return at::kComplexFloat;
  if (dtype == at::kFloat && keeps_float32) return dtype;
  const bool affected = only_float64 ? dtype == at::kDouble : c10::isFloatingType(dtype) && !c10::isFloat8Type(dtype);
  return affected ? to : dtype;
}

std::optional<at::Tensor> clamped_for(const at::Tensor& tensor, const DtypeCast& dtype_cast) {
  if (!tensor.is_floating_point() || tensor.layout() != at::kStrided ||
      dtype_cast(tensor.scalar_type()) == tensor.scalar_type())
    return std::nullopt;
  const double largest = largest_value(dtype_cast(tensor.scalar_type()));
  if (largest_value(tensor.scalar_type()) <= largest) return std::nullopt;
  const at::Tensor source = tensor.detach();
  if (source.numel() == 0) return std::nullopt;
  // Most tensors are spared the temporaries below.
  const auto [lowest, highest] = source.aminmax();
  if (lowest.item<double>() >= -largest && highest.item<double>() <= largest) return std::nullopt;
  const at::Tensor overflows = source.abs().gt(largest).logical_and(source.isfinite());
  if (!overflows.any().item<bool>()) return std::nullopt;
  return at::where(overflows, source.clamp(-largest, largest), source);
}

std::optional<c10::ScalarType> requested_dtype(const Node& node) {
  const Value* argument = dtype_argument(node);
  const auto code = argument ? torch::jit::toIValue(argument) : std::nullopt;
  return code && code->isInt() ? std::optional(code->toScalarType()) : std::nullopt;
}

void retype(Program& program, Stack* inputs, const Device& device, const DtypeCast& dtype_cast, Findings& findings) {
  program = program.copy();
  Graph& graph = *program.graph;
  const std::set<const Node*> spared =
      dtype_cast.keeps_angles ? AngleFinder(program, inputs).find() : std::set<const Node*>();
  const Sources sources = inputs ? find_sources(program, *inputs, device, dtype_cast, spared) : Sources();
  Caster cast(dtype_cast);
  for (Node* node : all_nodes(graph)) {
    if (is_operator(*node) && !spared.contains(node)) cast.cast_arguments(*node);
    const WithInsertPoint after(node->next());
    for (Value* result : node->outputs()) {
      if (const auto constant = constant_tensor(result)) {
        // A traced plain number keeps float32's range, as it would have in Python.
        const bool is_number =
            constant->dim() == 0 && constant->scalar_type() == at::kDouble && constant->abs().item<double>() < 1e38;
        replace_outside(spared, result,
                        graph.insertConstant(is_number ? constant->to(at::kFloat) : cast.cast_constant(*constant)));
      } else if (sources.found.contains(result)) {
        Value* converted = graph.insert(c10::aten::to, {result, static_cast<int64_t>(sources.found.at(result))}, {},
                                        node->sourceRange());
        replace_outside(spared, result, converted);
      } else if (sources.not_reached.contains(node) && is_castable_result(*node, result->offset())) {
        Value* dtype = insert_retyped(graph, graph.insert(c10::prim::dtype, {result}), dtype_cast, *node);
        Value* converted = graph.insert(c10::aten::to, {result, dtype}, {}, node->sourceRange());
        result->replaceAllUsesAfterNodeWith(converted->node(), converted);
      }
    }
  }
  for (Node* node : all_nodes(graph)) {
    const auto read = sources.dtypes_read.find(node);
    if (dtype_cast.only_float64 && read != sources.dtypes_read.end() && read->second == std::set{at::kDouble})
      keep_answering_float64(*node);
  }
  widen_for_spared(spared, program);
  remove_dead_code(program.graph);
  program.self = copy_keeping_views({program.self._ivalue()}, std::ref(cast)).front().toObject();
  if (inputs) *inputs = map_tensors(*inputs, std::ref(cast));
  if (cast.clamped() > 0) {
    findings.push_back({FindingKind::ValuesClamped, Severity::Warning,
                        concat("values beyond the range of ", dtype_name(dtype_cast.to), " were clamped, in ",
                               count_of(cast.clamped(), "place"))});
  }
}

Stack retyped(const Stack& inputs, const DtypeCast& dtype_cast) { return map_tensors(inputs, Caster(dtype_cast)); }

}  // namespace mpsrun
