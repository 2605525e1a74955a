#include "passes/retype.h"

#include <ATen/ops/where.h>
#include <torch/csrc/jit/ir/constants.h>
#include <torch/csrc/jit/passes/dead_code_elimination.h>

#include "base/text.h"
#include "base/wording.h"
#include "formats/dtype.h"
#include "formats/nested.h"
#include "passes/intercept.h"

namespace mpsrun {
namespace {

using torch::jit::WithInsertPoint;

// `view(dtype)` reinterprets bits, and is no cast.
Value* dtype_argument(const Node& node) {
  return is_operator(node) && node.kind() != c10::aten::view ? named_input(node, "dtype") : nullptr;
}

// The results that would keep their old dtype even with all their operands cast.
std::map<const Value*, c10::ScalarType> find_sources(const Program& program, const Stack& inputs, const Device& device,
                                                     const Retyping& retyping) {
  std::map<const Value*, c10::ScalarType> sources;
  const auto is_cast = [&](const at::Tensor& tensor) { return retyping(tensor.scalar_type()) != tensor.scalar_type(); };
  rehearse(program, device, inputs, [&](const Node& node, Stack& stack, torch::jit::Operation& kernel) {
    const Value* dtype = dtype_argument(node);
    const bool chooses_at_run_time = dtype && dtype->node()->kind() != c10::prim::Constant;
    const bool follows =
        !chooses_at_run_time &&
        (requested_dtype(node) || std::ranges::any_of(tensors_in(stack), [&](const at::Tensor& operand) {
           return operand.dim() > 0 && is_cast(operand);
         }));
    kernel(stack);
    for (size_t i = 0; !follows && i < stack.size(); ++i) {
      if (!is_tensor(node.output(i)) || written_input(node, i) || node.kind() == c10::prim::NumToTensor) continue;
      const at::Tensor& result = stack[i].toTensor();
      if (result.defined() && is_cast(result)) sources[node.output(i)] = retyping(result.scalar_type());
    }
  });
  return sources;
}

class Caster {
 public:
  explicit Caster(const Retyping& retyping) : retyping_(retyping), largest_(largest_value(retyping.to)) {}

  // Masks hold finfo.min, and must stay finite: 0 * -inf is NaN.
  at::Tensor operator()(const at::Tensor& tensor) {
    const c10::ScalarType target = retyping_(tensor.scalar_type());
    if (target == tensor.scalar_type()) return tensor;
    at::Tensor source = tensor.detach();
    if (source.is_floating_point() && source.layout() == at::kStrided &&
        largest_value(source.scalar_type()) > largest_) {
      const at::Tensor overflows = source.abs().gt(largest_).logical_and(source.isfinite());
      if (overflows.any().item<bool>()) {
        source = at::where(overflows, source.clamp(-largest_, largest_), source);
        ++clamped_;
      }
    }
    return source.to(target).set_requires_grad(tensor.requires_grad());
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
        node.replaceInput(i, graph.insertConstant(static_cast<int64_t>(retyping_(*requested))));
      }
      // Without a dtype, these make float32.
      if (node.input(i) == dtype && dtype->mustBeNone() && node.schema().arguments()[i].name() == "dtype" &&
          floating_factories.contains(node.kind().toUnqualString())) {
        node.replaceInput(i, graph.insertConstant(static_cast<int64_t>(retyping_(at::kFloat))));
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
  Retyping retyping_;
  double largest_;
  size_t clamped_ = 0;
};

}  // namespace

c10::ScalarType Retyping::operator()(c10::ScalarType dtype) const {
  if (dtype == at::kComplexDouble) return at::kComplexFloat;
  const bool affected = only_float64 ? dtype == at::kDouble : c10::isFloatingType(dtype) && !c10::isFloat8Type(dtype);
  return affected ? to : dtype;
}

std::optional<c10::ScalarType> requested_dtype(const Node& node) {
  const Value* argument = dtype_argument(node);
  const auto code = argument ? torch::jit::toIValue(argument) : std::nullopt;
  return code && code->isInt() ? std::optional(code->toScalarType()) : std::nullopt;
}

void retype(Program& program, Stack* inputs, const Device& device, const Retyping& retyping, Findings& findings) {
  program = program.copy();
  Graph& graph = *program.graph;
  const auto sources =
      inputs ? find_sources(program, *inputs, device, retyping) : std::map<const Value*, c10::ScalarType>();
  Caster cast(retyping);
  for (Node* node : all_nodes(graph)) {
    if (is_operator(*node)) cast.cast_arguments(*node);
    const WithInsertPoint after(node->next());
    for (Value* result : node->outputs()) {
      if (const auto constant = constant_tensor(result)) {
        // A traced plain number keeps float32's range, as it would have in Python.
        const bool is_number =
            constant->dim() == 0 && constant->scalar_type() == at::kDouble && constant->abs().item<double>() < 1e38;
        result->replaceAllUsesWith(graph.insertConstant(is_number ? constant->to(at::kFloat) : cast(*constant)));
      } else if (sources.contains(result)) {
        Value* converted =
            graph.insert(c10::aten::to, {result, static_cast<int64_t>(sources.at(result))}, {}, node->sourceRange());
        result->replaceAllUsesAfterNodeWith(converted->node(), converted);
      }
    }
  }
  torch::jit::EliminateDeadCode(program.graph);
  program.self = map_tensors(program.self._ivalue(), std::ref(cast)).toObject();
  if (inputs) *inputs = map_tensors(*inputs, std::ref(cast));
  if (cast.clamped() > 0) {
    findings.push_back({"values_clamped", Severity::Warning,
                        concat("values beyond the range of ", dtype_name(retyping.to), " were clamped, in ",
                               count_of(cast.clamped(), "place"))});
  }
}

Stack retyped(const Stack& inputs, const Retyping& retyping) { return map_tensors(inputs, Caster(retyping)); }

}  // namespace mpsrun
