#include "graph/plan/formula_reader.h"

#include <torch/csrc/jit/ir/constants.h>

#include "base/text.h"
#include "graph/ir/operator_kinds.h"

namespace mpsrun {
namespace {

// The longest spelling of a layer norm or a GELU has fewer operators.
constexpr size_t most_formula_operators = 14;

bool is_function(const Node& node) {
  static const OperatorNames functions("tanh erf sigmoid exp relu6 hardtanh clamp clamp_min clamp_max mean sum var");
  return functions.has(node);
}

bool is_readable(const Node* node) {
  static const OperatorNames arithmetic("add sub mul div neg pow square sqrt rsqrt reciprocal");
  return (arithmetic.has(*node) || is_function(*node)) && is_plain(node, node->kind()) &&
         !op_name(*node).ends_with('_');
}

class Reader {
 public:
  explicit Reader(Value* x) : reading_{x} {}

  std::optional<Reading> read(Value* result) {
    const std::optional<Formula> formula = formula_of(result);
    if (!formula) return std::nullopt;
    reading_.formula = *formula;
    return reading_;
  }

 private:
  std::optional<Formula> formula_of(Value* value) {
    if (!formulas_.contains(value)) formulas_[value] = read_once(value);
    return formulas_.at(value);
  }

  std::optional<Formula> read_once(Value* value) {
    if (value == reading_.x) return Formula::variable("x");
    if (const auto number = number_of(value)) return Formula::number(*reading_.numbers.insert(*number).first);
    if (!sizes_of(value) || dtype_of(value) != dtype_of(reading_.x)) return std::nullopt;
    if (const auto weight = constant_tensor(value)) {
      if (std::exchange(reading_.weight, weight)) return std::nullopt;
      return Formula::variable("weight");
    }
    Node& node = *value->node();
    if (!is_readable(&node) || ++operators_ > most_formula_operators) return std::nullopt;
    const std::optional<Formula> first = formula_of(node.input(0));
    if (!first) return std::nullopt;
    return is_function(node) ? of_function(node, *first) : of_arithmetic(node, *first);
  }

  std::optional<Formula> of_arithmetic(Node& node, const Formula& first) {
    static const std::map<c10::Symbol, double> powers{
        {c10::aten::square, 2}, {c10::aten::sqrt, 0.5}, {c10::aten::rsqrt, -0.5}, {c10::aten::reciprocal, -1}};
    const c10::Symbol kind = node.kind();
    if (node.inputs().size() == 1) return powers.contains(kind) ? first.power(powers.at(kind)) : first * -1;
    const std::optional<Formula> second = formula_of(node.input(1));
    if (!second) return std::nullopt;
    if (is_unscaled(&node, c10::aten::add)) return first + *second;
    if (is_unscaled(&node, c10::aten::sub)) return first + *second * -1;
    if (node.inputs().size() != 2) return std::nullopt;
    if (kind == c10::aten::mul) return first * *second;
    if (kind == c10::aten::div) return first * second->power(-1);
    const auto exponent = kind == c10::aten::pow ? number_of(node.input(1)) : std::nullopt;
    return exponent ? std::optional(first.power(*exponent)) : std::nullopt;
  }

  std::optional<Formula> of_function(Node& node, const Formula& first) {
    const c10::Symbol kind = node.kind();
    if (kind == c10::aten::mean || kind == c10::aten::sum || kind == c10::aten::var) return of_reduction(node, first);
    if (kind == c10::aten::relu6) return clamped(first, 0, 6);
    if (node.inputs().size() == 1) return first.apply(kind.toUnqualString());
    const auto is_known = [](const Value* bound) { return bound->mustBeNone() || number_of(bound); };
    if (!std::ranges::all_of(node.inputs().slice(1), is_known)) return std::nullopt;
    const std::optional<double> bound = number_of(node.input(1));
    if (kind == c10::aten::clamp_max) return clamped(first, std::nullopt, bound);
    return clamped(first, bound, kind == c10::aten::clamp_min ? std::nullopt : number_of(node.input(2)));
  }

  // Along one dimension of x, which the result keeps as 1.
  std::optional<Formula> of_reduction(Node& node, const Formula& values) {
    const Sizes whole = fixed_sizes(reading_.x);
    const Sizes reduced = fixed_sizes(node.output());
    if (sizes_of(node.input(0)) != whole || reduced.size() != whole.size()) return std::nullopt;
    const int64_t dimension = std::ranges::mismatch(whole, reduced).in1 - whole.begin();
    if (dimension == std::ssize(whole) ||
        !std::equal(whole.begin() + dimension + 1, whole.end(), reduced.begin() + dimension + 1))
      return std::nullopt;
    if (std::exchange(reading_.dimension, dimension).value_or(dimension) != dimension) return std::nullopt;
    if (node.kind() == c10::aten::mean) return mean_of(values);
    if (node.kind() == c10::aten::sum) return mean_of(values) * static_cast<double>(whole[dimension]);
    const c10::IValue correction = torch::jit::toIValue(node.input(2)).value_or(c10::IValue());
    const bool is_biased = correction.isScalar() && correction.toScalar().toDouble() == 0;
    return is_biased ? std::optional(mean_of(centred(values).power(2))) : std::nullopt;
  }

  Reading reading_;
  std::unordered_map<const Value*, std::optional<Formula>> formulas_;
  size_t operators_ = 0;
};

// The nearest first. Empty if no function is on the way, since then it is no operator's formula.
std::vector<Value*> sources_of(Value* result) {
  std::vector<Value*> found{result};
  bool meets_function = false;
  for (size_t next = 0; next < found.size() && next < 2 * most_formula_operators; ++next) {
    Node* maker = found[next]->node();
    if (!is_readable(maker)) continue;
    meets_function = meets_function || is_function(*maker);
    for (Value* input : maker->inputs()) {
      if (sizes_of(input) && !constant_tensor(input) && std::ranges::count(found, input) == 0) found.push_back(input);
    }
  }
  return meets_function ? std::vector(found.begin() + 1, found.end()) : std::vector<Value*>();
}

}  // namespace

Formula mean_of(const Formula& values) { return values.apply("mean"); }

Formula centred(const Formula& values) { return values + mean_of(values) * -1; }

Formula clamped(const Formula& values, std::optional<double> least, std::optional<double> most) {
  const Formula raised = least ? values.apply(concat("at least ", std::hexfloat, *least)) : values;
  return most ? raised.apply(concat("at most ", std::hexfloat, *most)) : raised;
}

std::vector<Reading> read_formulas(Value* result) {
  std::vector<Reading> readings;
  for (Value* source : sources_of(result)) {
    if (sizes_of(source) != sizes_of(result)) continue;
    if (auto reading = Reader(source).read(result)) readings.push_back(std::move(*reading));
  }
  std::ranges::stable_sort(readings, [](const Reading& a, const Reading& b) {
    return a.x->node() != b.x->node() && a.x->node()->isBefore(b.x->node());
  });
  return readings;
}

}  // namespace mpsrun
