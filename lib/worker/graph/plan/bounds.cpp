#include "graph/plan/bounds.h"

#include <ATen/ops/atleast_1d.h>
#include <c10/core/InferenceMode.h>
#include <torch/csrc/jit/ir/constants.h>

#include <cmath>
#include <numeric>

#include "data/tensor/dtype.h"
#include "data/tensor/slices.h"
#include "graph/ir/operator_kinds.h"
#include "graph/quantize/packed_layers.h"

namespace mpsrun {
namespace {

constexpr double unbounded = HUGE_VAL;

c10::Symbol growth_attribute() { return c10::Symbol::attr("mpsrun_growth"); }
c10::Symbol added_input_attribute() { return c10::Symbol::attr("mpsrun_added_input"); }

double largest_magnitude(const at::Tensor& tensor) {
  if (tensor.numel() == 0) return 0;
  if (!tensor.is_floating_point() || !tensor.has_storage()) return unbounded;
  double found = 0;
  for (const at::Tensor& slice : slices_of(at::atleast_1d(tensor))) {
    const auto [least, most] = (slice.is_cpu() ? slice : widened_slice(slice)).aminmax();
    if (std::isnan(least.item<double>())) return unbounded;
    found = std::max({found, -least.item<double>(), most.item<double>()});
  }
  return found;
}

// The bound of one node's results.
class Derivation {
 public:
  Derivation(Node& node, Bounds& bounds) : node_(node), bounds_(bounds) {}

  Bound run() {
    const double most = node_.hasAttribute(growth_attribute()) ? of_fused() : of_plain();
    return {most, premises_};
  }

 private:
  double input(size_t index) {
    Value* value = node_.input(index);
    if (value->mustBeNone()) return 0;
    if (const auto number = torch::jit::toIValue(value); number && number->isScalar())
      return number->isComplexDouble() ? unbounded : std::abs(number->toScalar().toDouble());
    // What may be written to has no sizes, and a list that has one reader is not appended to.
    const bool is_list = value->type()->isSubtypeOf(*c10::ListType::ofTensors()) && value->uses().size() == 1;
    if (!is_list && (!sizes_of(value) || !c10::isFloatingType(dtype_of(value).value_or(at::kLong)))) return unbounded;
    premises_.push_back(value);
    return bounds_.of(value).most;
  }

  double grown(const Growth& growth) { return growth.gain * input(0) + growth.offset; }

  double of_fused() {
    const std::vector<double> growth = node_.fs(growth_attribute());
    const double added = node_.hasAttribute(added_input_attribute()) ? input(node_.i(added_input_attribute())) : 0;
    return grown({growth[0], growth[1]}) + added;
  }

  double of_norm() {
    const auto epsilon = number_of(named_input(node_, "eps"));
    const auto shape = torch::jit::toIValue(node_.input(1));
    if (!shape) return unbounded;
    const auto width = static_cast<double>(c10::multiply_integers(shape->toIntVector()));
    const double largest = input(0);
    const bool variance_is_finite = largest * largest * width < std::numeric_limits<float>::max();
    if (!variance_is_finite || epsilon.value_or(0) <= 0) return unbounded;
    return std::sqrt(width) * (node_.input(2)->mustBeNone() ? 1 : input(2)) +
           (node_.kind() == c10::aten::layer_norm ? input(3) : 0);
  }

  double of_batch_norm() {
    const auto variance = constant_tensor(node_.input(4));
    const auto epsilon = torch::jit::constant_as<double>(node_.input(7));
    if (!variance || !epsilon || torch::jit::constant_as<bool>(node_.input(5)) != false) return unbounded;
    const double scale = largest_magnitude(variance->cpu().add(*epsilon).rsqrt());
    return (input(0) + input(3)) * scale * (node_.input(1)->mustBeNone() ? 1 : input(1)) + input(2);
  }

  double of_packed_layer(const PackedWeight& weight) {
    double most = 0;
    for (const PackedWeight& part : weight.slices(elements_in_a_slice)) {
      const at::Tensor rows = widened_on_cpu(part.map([](const at::Tensor& tensor) { return tensor.cpu(); }));
      most = std::max(most, largest_magnitude(is_embedding(node_) ? rows : rows.abs_().sum(1)));
    }
    return is_embedding(node_) ? most : (most * input(0)) + input(2);
  }

  double of_arithmetic() {
    const c10::Symbol kind = node_.kind();
    const size_t count = node_.inputs().size();
    if ((kind == c10::aten::add || kind == c10::aten::sub) && count == 3) return input(0) + input(1) * input(2);
    if (kind == c10::aten::mul && count == 2) return input(0) * input(1);
    if (kind == c10::aten::addcmul && count == 4) return input(0) + input(1) * input(2) * input(3);
    if (kind == c10::aten::div && count == 2 && !is_tensor(node_.input(1))) return input(0) / input(1);
    return unbounded;
  }

  double of_plain() {
    static const OperatorNames never_grow(
        "view reshape permute transpose t mT numpy_T flatten unflatten squeeze unsqueeze movedim expand slice select "
        "narrow "
        "contiguous "
        "clone split split_with_sizes chunk unbind cat stack roll flip embedding index_select ListUnpack neg abs relu "
        "relu6 silu gelu hardswish mean max_pool1d max_pool2d avg_pool2d adaptive_avg_pool2d upsample_nearest2d "
        "upsample_bilinear2d");
    static const OperatorNames within_one("sigmoid hardsigmoid tanh softmax sin cos");
    if (node_.kind() == c10::prim::ListConstruct) {
      double most = 0;
      for (size_t i = 0; i < node_.inputs().size(); ++i) most = std::max(most, input(i));
      return most;
    }
    if (node_.inputs().empty() || op_name(node_).ends_with('_')) return unbounded;
    // The mean of nothing is NaN, and a view may be of other bits.
    if (std::ranges::count(sizes_of(node_.input(0)).value_or(Sizes()), 0) > 0) return unbounded;
    if (node_.kind() == c10::aten::view && dtype_of(node_.output()) != dtype_of(node_.input(0))) return unbounded;
    if (never_grow.has(node_)) return input(0);
    if (within_one.has(node_)) return std::isfinite(input(0)) ? 1 : unbounded;
    if (node_.kind() == c10::aten::hardtanh) return std::isfinite(input(0)) ? std::max(input(1), input(2)) : unbounded;
    if (node_.kind() == c10::aten::layer_norm || node_.kind() == c10::aten::rms_norm) return of_norm();
    if (node_.kind() == c10::aten::batch_norm) return of_batch_norm();
    if (const auto layer = as_linear(node_)) return grown(growth_of(*layer));
    if (const auto packed = packed_weight_of(node_)) return of_packed_layer(*packed);
    if (const auto convolution = as_convolution(node_)) return grown(growth_of(*convolution));
    return of_arithmetic();
  }

  Node& node_;
  Bounds& bounds_;
  std::vector<Value*> premises_;
};

}  // namespace

double safe_magnitude(const Value* value) { return dtype_of(value) == at::kHalf ? largest_value(at::kHalf) : 1e30; }

Growth growth_of(const Layer& layer) {
  if (!layer.weight.is_floating_point() || layer.weight.numel() == 0) return {unbounded, unbounded};
  Growth growth{.offset = layer.bias ? largest_magnitude(*layer.bias) : 0};
  Sizes across_a_row(layer.weight.dim() - 1);
  std::iota(across_a_row.begin(), across_a_row.end(), 1);
  const c10::InferenceMode inference;
  for (const at::Tensor& rows : slices_of(layer.weight))
    growth.gain = std::max(growth.gain, largest_magnitude(widened_slice(rows).abs_().sum(across_a_row)));
  return growth;
}

void set_growth(Node& fused, const Growth& growth, std::optional<size_t> residual) {
  fused.fs_(growth_attribute(), {growth.gain, growth.offset});
  if (residual) fused.i_(added_input_attribute(), static_cast<int64_t>(*residual));
}

void set_averaged_input(Node& fused, size_t input) { set_growth(fused, {}, input); }

void Bounds::derive(Node& node) {
  if (node.kind() == c10::prim::Constant || !node.blocks().empty()) return;
  const auto holds_tensors = [](const Value* result) { return can_hold_tensors(result->type()); };
  if (std::ranges::none_of(node.outputs(), holds_tensors)) return;
  const Bound bound = Derivation(node, *this).run();
  for (const Value* result : node.outputs()) {
    if (bound.most <= safe_magnitude(result)) bounds_[result] = bound;
  }
}

const Bound& Bounds::of(Value* value) {
  if (!bounds_.contains(value)) {
    if (const auto constant = constant_tensor(value)) {
      bounds_[value] = {largest_magnitude(*constant)};
    } else if (is_tensor(value)) {
      measure(value, std::min(ordinary_magnitude, safe_magnitude(value)));
    } else {
      bounds_[value] = {unbounded};
    }
  }
  return bounds_.at(value);
}

}  // namespace mpsrun
