#include "graph/quantize/weight_reader.h"

#include <ATen/ExpandUtils.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/full.h>
#include <ATen/ops/ones.h>
#include <torch/csrc/jit/ir/constants.h>

#include "data/tensor/dtype.h"
#include "graph/ir/deferred_weights.h"
#include "graph/ir/operator_kinds.h"
#include "graph/runtime/evaluate.h"

namespace mpsrun {
namespace {

// No recipe takes more steps. Without a bound, each operand would be followed through the whole model.
constexpr int most_steps = 10;

// The scales of smaller groups would take about as much memory as the weight.
constexpr int64_t smallest_group = 8;

// A value of the graph as codes * scales + offsets, where those two have rows and groups. It may have been reshaped.
struct Reading {
  PackedWeight weight;  // A floating matrix stands in place of the codes, and has nothing else.
  std::vector<int64_t> shape;
  c10::ScalarType dtype = at::kFloat;
  bool is_transposed = false;  // The value is the transpose of what `shape` says.
  double rounding = 0;         // The epsilon of its coarsest arithmetic so far.

  bool has_codes() const { return !weight.codes.is_floating_point(); }
  bool is_matrix() const { return shape == std::vector{weight.rows(), weight.columns()}; }
};

using Read = std::optional<Reading>;

bool is_one(const Value* value) {
  const auto number = torch::jit::toIValue(value);
  return number && number->isScalar() && number->toScalar().equal(1);
}

// Nothing unless the operand, as it broadcasts, is the same throughout each group.
std::optional<at::Tensor> for_each_group(at::Tensor operand, const Reading& reading) {
  const std::vector<int64_t>& shape = reading.shape;
  if (operand.dim() > std::ssize(shape)) return std::nullopt;
  while (operand.dim() < std::ssize(shape)) operand = operand.unsqueeze(0);
  if (reading.is_transposed) operand = operand.t();
  if (!at::is_expandable_to(operand.sizes(), shape)) return std::nullopt;
  std::vector<int64_t> runs = shape;
  int64_t run = 1;
  for (int64_t i = operand.dim() - 1; i >= 0 && operand.size(i) == 1; --i) run *= std::exchange(runs[i], 1);
  const int64_t rows = reading.weight.rows();
  const int64_t columns = reading.weight.columns();
  if (run % columns == 0) return operand.expand(runs).reshape({-1, 1}).expand({-1, run / columns}).reshape({rows, 1});
  if (columns % run != 0 || run < smallest_group || run % (8 / reading.weight.bits) != 0) return std::nullopt;
  return operand.expand(runs).reshape({rows, columns / run});
}

Read with_arithmetic(Reading reading, c10::Symbol kind, const c10::IValue& operand) {
  const bool is_real =
      operand.isInt() || operand.isDouble() || (operand.isTensor() && !operand.toTensor().is_complex());
  if (!is_real || !c10::isFloatingType(reading.dtype)) return std::nullopt;
  const at::Tensor given = operand.isTensor() ? operand.toTensor() : at::full({}, operand.toScalar(), at::kDouble);
  const std::optional<at::Tensor> values = for_each_group(given, reading);
  if (!values) return std::nullopt;
  at::Tensor& scales = reading.weight.scales;
  at::Tensor& offsets = reading.weight.offsets;
  const auto fits = [&](const at::Tensor& old) {
    return !old.defined() || at::are_expandable(old.sizes(), values->sizes());
  };
  if (!fits(scales) || !fits(offsets)) return std::nullopt;
  if (given.dim() > 0) reading.dtype = c10::promoteTypes(reading.dtype, given.scalar_type());
  reading.rounding = std::max(reading.rounding, epsilon(reading.dtype));
  if (kind == c10::aten::mul) {
    scales = scales.defined() ? scales.to(at::kFloat).mul(*values) : *values;
    if (offsets.defined()) offsets = offsets.to(at::kFloat).mul(*values);
  } else {
    const at::Tensor term = kind == c10::aten::sub ? values->to(at::kFloat).neg() : *values;
    offsets = offsets.defined() ? offsets.to(at::kFloat).add(term) : term;
  }
  return reading;
}

// Nothing if the graph rounds it more coarsely than its dtype does, which a kernel would not repeat.
std::optional<PackedWeight> finished(const Reading& reading) {
  const bool is_usual = reading.dtype == at::kFloat || reading.dtype == at::kHalf || reading.dtype == at::kBFloat16;
  if (!is_usual || reading.rounding > epsilon(reading.dtype)) return std::nullopt;
  PackedWeight weight = reading.weight;
  if (!weight.scales.defined()) weight.scales = at::ones({weight.rows(), 1});
  if (weight.offsets.defined() && weight.bits == 8 && !weight.offsets.any().item<bool>()) weight.offsets.reset();
  const int64_t groups = std::max(weight.scales.size(1), weight.offsets.defined() ? weight.offsets.size(1) : 1);
  for (at::Tensor* numbers : {&weight.scales, &weight.offsets}) {
    if (numbers->defined()) *numbers = numbers->to(reading.dtype).expand({-1, groups});
  }
  return weight.map([](const at::Tensor& tensor) { return tensor.contiguous(); });
}

class Reader {
 public:
  Reader(const Program& method, const WeightChanges& changes)
      : self_(method.self), changes_(changes), written_(written_values_once_frozen(method.graph)) {}

  Read read(const Value* value, int steps = most_steps) const {
    if (const auto known = stored(value)) return known->isTensor() ? start_from(known->toTensor()) : std::nullopt;
    static const OperatorNames reshapes("view reshape _unsafe_view flatten unflatten unsqueeze contiguous");
    Node& node = *const_cast<Node*>(value->node());
    if (steps == 0 || !is_operator(node) || node.schema().is_mutable() || written_.contains(value)) return std::nullopt;
    if (node.kind() == c10::aten::stack) return read_halves_of_bytes(node);
    if (node.kind() == c10::aten::addcmul) {
      const Read product = is_one(node.input(3)) ? read(node.input(1), steps - 1) : std::nullopt;
      return combined(combined(product, c10::aten::mul, node.input(2)), c10::aten::add, node.input(0));
    }
    const bool is_sum = (node.kind() == c10::aten::add || node.kind() == c10::aten::sub) && node.inputs().size() == 3;
    if (is_sum ? is_one(node.input(2)) : node.kind() == c10::aten::mul)
      return combined(read(node.input(0), steps - 1), node.kind(), node.input(1));
    if (!is_transposition(node) && !reshapes.has(node) && node.kind() != c10::aten::to) return std::nullopt;
    Read reading = read(node.input(0), steps - 1);
    if (!reading) return std::nullopt;
    if (is_transposition(node)) {
      reading->is_transposed = !reading->is_transposed;
      return reading->is_matrix() ? reading : std::nullopt;
    }
    if (!reading->has_codes()) return std::nullopt;
    return node.kind() == c10::aten::to ? cast(*reading, node) : reshaped(*reading, node);
  }

 private:
  std::optional<c10::IValue> stored(const Value* value) const {
    const bool is_written = value->node()->kind() == c10::prim::Constant && written_.contains(value);
    return is_written ? std::nullopt : changes_.lasting_value(value, self_);
  }

  // It follows from what is stored, through views and casts.
  std::optional<c10::IValue> constant(const Value* value, int steps = most_steps) const {
    static const OperatorNames simple("ListConstruct size dtype view reshape unsqueeze squeeze flatten t to");
    if (auto known = stored(value)) return known;
    Node& node = *const_cast<Node*>(value->node());
    if (steps == 0 || !simple.has(node) || op_name(node).ends_with('_') || written_.contains(value))
      return std::nullopt;
    Stack stack;
    if (!add_constants(node.inputs(), stack, steps - 1)) return std::nullopt;
    evaluate(node, stack);
    return stack.front();
  }

  bool add_constants(at::ArrayRef<Value*> values, Stack& stack, int steps = most_steps) const {
    return std::ranges::all_of(values, [&](const Value* value) {
      const std::optional<c10::IValue> known = constant(value, steps);
      if (known) stack.push_back(*known);
      return known.has_value();
    });
  }

  Read combined(const Read& reading, c10::Symbol kind, const Value* operand) const {
    if (!reading || !reading->has_codes()) return std::nullopt;
    const std::optional<c10::IValue> known = constant(operand);
    return known ? with_arithmetic(*reading, kind, *known) : std::nullopt;
  }

  static Read start_from(const at::Tensor& tensor) {
    if (!tensor.defined() || tensor.dim() != 2 || (!may_be_codes(tensor) && !is_large_weight(tensor.detach())))
      return std::nullopt;
    return Reading{{tensor.detach(), {}}, tensor.sizes().vec(), tensor.scalar_type()};
  }

  // stack([bytes & 15, bytes >> 4], -1)
  Read read_halves_of_bytes(const Node& stack) const {
    static const OperatorNames masks("bitwise_and __and__");
    static const OperatorNames shifts("bitwise_right_shift __rshift__");
    const Node& list = *stack.input(0)->node();
    const auto dimension = torch::jit::constant_as<int64_t>(stack.input(1));
    if (list.kind() != c10::prim::ListConstruct || list.inputs().size() != 2 || list.output()->uses().size() != 1 ||
        (dimension != 2 && dimension != -1))
      return std::nullopt;
    const auto bytes_under = [&](size_t item, const OperatorNames& names, int64_t number) -> Read {
      const Node& half = *list.input(item)->node();
      if (!names.has(half) || half.inputs().size() != 2 || half.output()->uses().size() != 1) return std::nullopt;
      const c10::IValue operand = stored(half.input(1)).value_or(c10::IValue());
      return operand.isInt() && operand.toInt() == number ? read(half.input(0), 0) : std::nullopt;
    };
    Read low = bytes_under(0, masks, 15);
    const Read high = bytes_under(1, shifts, 4);
    if (!low || !high || low->dtype != at::kByte ||
        identity_of_weight(low->weight.codes) != identity_of_weight(high->weight.codes))
      return std::nullopt;
    low->weight.bits = 4;
    low->shape.push_back(2);
    return low;
  }

  Read cast(Reading reading, const Node& node) const {
    const Value* argument = named_input(node, "dtype");
    const c10::IValue dtype = argument != nullptr ? constant(argument).value_or(c10::IValue()) : c10::IValue();
    if (!dtype.isInt() || !c10::isFloatingType(dtype.toScalarType()) || c10::isFloat8Type(dtype.toScalarType()))
      return std::nullopt;
    reading.dtype = dtype.toScalarType();
    reading.rounding = std::max(reading.rounding, epsilon(reading.dtype));
    return reading;
  }

  Read reshaped(Reading reading, Node& node) const {
    Stack stack{at::empty(reading.shape, at::dtype(reading.dtype).device(at::kMeta))};
    if (reading.is_transposed || named_input(node, "dtype") != nullptr || !add_constants(node.inputs().slice(1), stack))
      return std::nullopt;
    evaluate(node, stack);
    reading.shape = stack.front().toTensor().sizes().vec();
    return reading;
  }

  const torch::jit::Module& self_;
  const WeightChanges& changes_;
  std::set<const Value*> written_;
};

struct WeightUse {
  size_t input;
  bool has_outputs_in_columns;
};

std::optional<WeightUse> use_of_weight(const Node& node) {
  const size_t count = node.inputs().size();
  if (node.kind() == c10::aten::linear && count == 3) return WeightUse{1, false};
  if (node.kind() == c10::aten::embedding && count == 5) return WeightUse{0, false};
  if ((node.kind() == c10::aten::mm || node.kind() == c10::aten::matmul) && count == 2) return WeightUse{1, true};
  if (node.kind() == c10::aten::addmm && count == 5 && is_one(node.input(3)) && is_one(node.input(4)))
    return WeightUse{2, true};
  return std::nullopt;
}

// An operator that throws is left for the model's own run to report.
Read try_reading(const Reader& reader, const Value* weight) {
  try {
    return reader.read(weight);
  } catch (const c10::Error&) {
    return std::nullopt;
  }
}

}  // namespace

bool may_be_codes(const at::Tensor& tensor) {
  if (!tensor.defined() || tensor.is_floating_point() || tensor.dim() != 2) return false;
  const bool may_be_pairs = tensor.scalar_type() == at::kByte && tensor.layout() == at::kStrided && tensor.is_cpu();
  return may_be_pairs ? 2 * tensor.numel() >= fewest_elements_of_large_weight : is_large_weight(tensor);
}

bool is_transposition(const Node& node) {
  const auto number = [&](size_t i) { return torch::jit::constant_as<int64_t>(node.input(i)); };
  if (node.kind() == c10::aten::transpose) {
    const std::optional<int64_t> first = number(1);
    const std::optional<int64_t> second = number(2);
    return first && second && (*first + *second) % 2 != 0;
  }
  if (node.kind() != c10::aten::permute)
    return node.kind() == c10::aten::t || node.kind() == c10::aten::numpy_T || node.kind() == c10::aten::mT;
  const auto order = torch::jit::toIValue(node.input(1));
  return order && order->toIntVector() == std::vector<int64_t>{1, 0};
}

std::vector<WeightedLayer> find_weighted_layers(const Program& method, const WeightChanges& changes) {
  const at::NoGradGuard no_grad;
  const Reader reader(method, changes);
  std::vector<WeightedLayer> layers;
  for (Node* node : all_nodes(*method.graph)) {
    const std::optional<WeightUse> use = use_of_weight(*node);
    const Read reading = use ? try_reading(reader, node->input(use->input)) : std::nullopt;
    if (!use || !reading || !reading->is_matrix()) continue;
    WeightedLayer layer{node, use->input, reading->weight.codes, use->has_outputs_in_columns != reading->is_transposed};
    if (reading->has_codes() && !layer.has_outputs_in_columns) layer.packed = finished(*reading);
    if (layer.packed || !reading->has_codes()) layers.push_back(layer);
  }
  return layers;
}

}  // namespace mpsrun
