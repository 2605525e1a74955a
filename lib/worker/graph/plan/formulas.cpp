#include <ATen/ops/ones.h>

#include <numbers>
#include <numeric>
#include <ranges>

#include "graph/plan/builder.h"
#include "graph/plan/formula_reader.h"
#include "graph/plan/guards.h"
#include "graph/plan/rewrites.h"

namespace mpsrun {
namespace {

constexpr double gelu_cubic = 0.044715;

Formula variable() { return Formula::variable("x"); }

Value* with_finite_input(Value* result) {
  require_bounded(*result->node(), 0, safe_magnitude(result));
  return result;
}

Value* raise_activation(Builder& builder, const Reading& reading) {
  const Formula x = variable();
  const Sizes sizes = fixed_sizes(reading.x);
  const auto is = [&](const Formula& known) { return reading.formula.is_like(known); };
  const Formula tanh_argument = (x + x.power(3) * gelu_cubic) * std::sqrt(2 / std::numbers::pi);
  const Formula hard_sigmoid = clamped(x + 3, 0, 6) * (1.0 / 6);
  if (is(x * 0.5 * (tanh_argument.apply("tanh") + 1))) {
    Value* result = builder.call(c10::aten::gelu, {reading.x}, sizes);
    const torch::jit::WithInsertPoint before(result->node());
    result->node()->replaceInput(1, result->owningGraph()->insertConstant("tanh"));
    return result;
  }
  // oneDNN's kernel gives NaN for infinity.
  if (is(x * 0.5 * ((x * (1 / std::numbers::sqrt2)).apply("erf") + 1)))
    return with_finite_input(builder.call(c10::aten::gelu, {reading.x}, sizes));
  if (is(x * x.apply("sigmoid")) || is(x * ((x * -1).apply("exp") + 1).power(-1)))
    return builder.call(c10::aten::silu, {reading.x}, sizes);
  if (is(x * hard_sigmoid)) return builder.call(c10::aten::hardswish, {reading.x}, sizes);
  // A GPU's minimum and maximum drop NaN.
  if (is(hard_sigmoid)) return with_finite_input(builder.call(c10::aten::hardsigmoid, {reading.x}, sizes));
  return nullptr;
}

// CLIP's GELU is x * sigmoid(k * x), or silu(k * x) / k. That gains only if both factors go into linear layers.
Value* raise_scaled_silu(Builder& builder, const Reading& reading, const Value* result, const PlanSteps& steps) {
  const Formula x = variable();
  const Sizes sizes = fixed_sizes(reading.x);
  const bool is_between_layers =
      as_linear(*reading.x->node()) && sole_reader(result) && as_linear(*sole_reader(result));
  if (!is_between_layers || (dtype_of(result) != at::kFloat && !steps.has_scaled_products)) return nullptr;
  for (const double k : reading.numbers) {
    if (k < 1 || k > 2 || !reading.formula.is_like(x * (x * k).apply("sigmoid"))) continue;
    if (dtype_of(result) == at::kHalf) require_finite_result(*sole_reader(result));
    Value* silu = builder.call(c10::aten::silu, {builder.call(c10::aten::mul, {reading.x, k}, sizes)}, sizes);
    return builder.call(c10::aten::mul, {silu, 1 / k}, sizes);
  }
  return nullptr;
}

struct Norm {
  bool centres = false;
  double epsilon = 0;
};

std::optional<Norm> norm_in(const Reading& reading, int64_t dimension) {
  const Sizes sizes = fixed_sizes(reading.x);
  if (reading.weight) {
    const int64_t own_dimension = dimension - std::ssize(sizes) + reading.weight->dim();
    if (own_dimension < 0 || reading.weight->size(own_dimension) != sizes[dimension] ||
        reading.weight->numel() != sizes[dimension])
      return std::nullopt;
  }
  const Formula weight = reading.weight ? Formula::variable("weight") : Formula::number(1);
  for (const bool centres : {true, false}) {
    const Formula x = centres ? centred(variable()) : variable();
    for (const double epsilon : reading.numbers) {
      if (epsilon > 0 && reading.formula.is_like(x * weight * (mean_of(x.power(2)) + epsilon).power(-0.5)))
        return Norm{centres, epsilon};
    }
  }
  return std::nullopt;
}

Value* move_dimension(Builder& builder, Value* value, int64_t from, int64_t to) {
  if (from == to) return value;
  Sizes order(fixed_sizes(value).size());
  std::iota(order.begin(), order.end(), 0);
  order.erase(order.begin() + from);
  order.insert(order.begin() + to, from);
  Sizes sizes;
  for (const int64_t dimension : order) sizes.push_back(fixed_sizes(value)[dimension]);
  return builder.call(c10::aten::permute, {value, order}, sizes);
}

// MPS has one kernel for an RMS norm only if it has a weight.
Value* insert_norm(Builder& builder, Value* x, int64_t dimension, const Norm& norm,
                   const std::optional<at::Tensor>& weight) {
  const int64_t last = std::ssize(fixed_sizes(x)) - 1;
  Value* rows = move_dimension(builder, x, dimension, last);
  const Sizes sizes = fixed_sizes(rows);
  const Sizes width{sizes.back()};
  Value* scale = builder.constant(weight ? weight->flatten() : at::ones(width, options_of(x)));
  if (!norm.centres)
    return move_dimension(builder, builder.call(c10::aten::rms_norm, {rows, width, scale, norm.epsilon}, sizes), last,
                          dimension);
  Value* result = builder.call(c10::aten::layer_norm, {rows, width, scale, c10::IValue(), norm.epsilon}, sizes);
  // Its kernels find the variance in one pass, which overflows in another way.
  require_bounded(*result->node(), 0, std::sqrt(largest_safe_sum / static_cast<double>(sizes.back())));
  return move_dimension(builder, result, last, dimension);
}

// In x.float(), norm, .half(), the casts are what the kernel does by itself.
Node* narrowing_after(const Reading& reading, const Value* result) {
  Node* narrowing = sole_reader(result);
  const Node* widening = reading.x->node();
  const auto is_cast = [](const Node* node) {
    return is_plain(node, c10::aten::to) || is_plain(node, c10::aten::type_as);
  };
  if (reading.weight || !is_cast(widening) || !is_cast(narrowing)) return nullptr;
  const at::TensorOptions narrow = options_of(widening->input(0));
  const bool is_undone =
      narrow.type_equal(options_of(narrowing->output())) && narrow.device() == options_of(result).device();
  return is_undone && c10::isReducedFloatingType(narrow.dtype().toScalarType()) ? narrowing : nullptr;
}

bool raise_norm(Builder& builder, const Reading& reading, int64_t dimension, Value* result, const PlanSteps& steps) {
  // In float16 the squares overflow, and no kernel's do.
  const bool must_overflow = dtype_of(result) == at::kHalf && !steps.has_wider_reference;
  const std::optional<Norm> norm = must_overflow ? std::nullopt : norm_in(reading, dimension);
  if (!norm) return false;
  if (Node* narrowing = norm->centres ? nullptr : narrowing_after(reading, result)) {
    replace(narrowing->output(), insert_norm(builder, reading.x->node()->input(0), dimension, *norm, std::nullopt));
  } else {
    replace(result, insert_norm(builder, reading.x, dimension, *norm, reading.weight));
  }
  return true;
}

bool raise_formula(Builder& builder, Value* result, const PlanSteps& steps) {
  for (const Reading& reading : read_formulas(result)) {
    if (reading.dimension) {
      if (raise_norm(builder, reading, *reading.dimension, result, steps)) return true;
      continue;
    }
    Value* raised = raise_activation(builder, reading);
    if (raised == nullptr) raised = raise_scaled_silu(builder, reading, result, steps);
    if (raised == nullptr) continue;
    replace(result, raised);
    return true;
  }
  return false;
}

// Seven digits would be too few for float64.
bool may_end_formula(const Node* node) {
  if (!is_plain(node, c10::aten::mul) && !is_plain(node, c10::aten::div) && !is_plain(node, c10::aten::add))
    return false;
  const c10::ScalarType dtype = dtype_of(node->output()).value_or(at::kLong);
  return (dtype == at::kFloat || dtype == at::kHalf || dtype == at::kBFloat16) &&
         c10::multiply_integers(fixed_sizes(node->output())) > 0;
}

}  // namespace

// From the end, so that a formula is met before its parts.
bool raise_formulas(Graph& graph, const RewriteContext& context) {
  bool changed = false;
  const std::vector<Node*> nodes = top_nodes(graph);
  for (Node* node : std::views::reverse(nodes)) {
    if (!may_end_formula(node)) continue;
    Builder builder(graph);
    builder.move_before(*node);
    changed = raise_formula(builder, node->output(), context.steps) || changed;
  }
  return changed;
}

}  // namespace mpsrun
