#include "measure/compare/perturbation.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/ops/empty_like.h>

#include <limits>

#include "data/tensor/dtype.h"
#include "graph/ir/operator_kinds.h"

namespace mpsrun {
namespace {

// Noise in a larger weight would cost more than the call. That in the operand which it multiplies has the same effect.
constexpr int64_t largest_perturbed_weight = 65536;

// A kernel that approximates a function may be off by this many epsilons of its typical result, even near zero.
constexpr double approximation_epsilons = 8;

constexpr double smallest_float16 = 0x1p-24;

bool takes_noise(const at::Tensor& tensor) {
  const bool is_inexact = tensor.is_floating_point() || tensor.is_complex();
  return is_inexact && tensor.layout() == at::kStrided && !tensor.is_nested() &&
         !c10::isFloat8Type(tensor.scalar_type()) && tensor.numel() > 0;
}

bool passes_tensors_on(const Node& node) { return is_view(node) || hides_an_alias(node) || reads_only_metadata(node); }

// Each of their results is one operand's value, or one rounded operation on a few.
bool is_plain_arithmetic(const Node& node) {
  static const OperatorNames plain(
      "add sub rsub mul div true_divide neg abs reciprocal sqrt rsqrt square pow addcmul addcdiv lerp relu leaky_relu "
      "clamp clamp_min clamp_max hardtanh maximum minimum max min amax amin sort topk where masked_fill masked_select "
      "eq ne lt le gt ge cat concat stack clone copy _to_copy fill repeat repeat_interleave tile flip roll pad "
      "constant_pad_nd tril triu index index_select index_put index_copy gather scatter select_scatter slice_scatter "
      "embedding zeros zeros_like new_zeros ones ones_like new_ones full full_like new_full tensor scalar_tensor "
      "arange "
      "lift_fresh_copy mpsrun::packed_embedding");
  return plain.has(node);
}

// Each of their results is rounded at the size of its own terms, which the noise in the operands shows.
bool only_sums(const Node& node) {
  static const OperatorNames sums("linear addmm mm bmm baddbmm matmul mv einsum sum mean cumsum mpsrun::packed_linear");
  return sums.has(node);
}

bool rounds_to_whole_numbers(const Node& node) {
  static const OperatorNames rounding("round floor ceil trunc floor_divide");
  return rounding.has(node);
}

bool selects_by_mask(const Node& node) {
  static const OperatorNames selecting("index index_put masked_select masked_scatter nonzero nonzero_numpy argwhere");
  return selecting.has(node) || (node.kind() == c10::aten::where && node.inputs().size() == 1);
}

bool is_decision(const Node& node, size_t index, const c10::IValue& operand) {
  const auto decides = [&](const at::Tensor& tensor) {
    return c10::isIntegralType(tensor.scalar_type(), selects_by_mask(node));
  };
  if (is_packed_layer(node) && node.schema().arguments()[index].name() == "weight") return false;
  const std::vector<at::Tensor> tensors = tensors_in(operand);
  return !tensors.empty() && !passes_tensors_on(node) && !writes_to_input(node, index) &&
         std::ranges::all_of(tensors, decides);
}

// As in `(1 - mask) * -1e9`, where no device rounds anything.
bool is_mask(const at::Tensor& tensor) { return tensor.eq(0).logical_or_(tensor.eq(1)).all().item<bool>(); }

bool is_large_weight(const Value* value, const at::Tensor& tensor) {
  const c10::Symbol maker = value->node()->kind();
  return tensor.numel() > largest_perturbed_weight && (maker == c10::prim::Constant || maker == c10::prim::GetAttr);
}

class NoiseSource {
 public:
  NoiseSource(const Precision& precision, const Perturbation& perturbation)
      : generator_(at::detail::createCPUGenerator(perturbation.seed)),
        gain_(perturbation.gain),
        relative_(precision.noise()),
        underflow_(precision.name == "float16" ? smallest_float16 : 0),
        inner_rounding_(precision.is_coarse() ? precision.epsilon / 2 : 0) {}

  void perturb_operands(const Node& node, Stack& stack) const {
    for (size_t i = 0; i < stack.size(); ++i) {
      const bool is_written = writes_to_input(node, i);
      stack[i] = map_tensors(stack[i], [&](const at::Tensor& tensor) -> at::Tensor {
        if (!takes_noise(tensor) || is_large_weight(node.input(i), tensor)) return tensor;
        if (is_plain_arithmetic(node) && is_mask(tensor)) return tensor;
        const at::Tensor factor = normal_like(tensor, relative_).add_(1);
        return is_written ? tensor.mul_(factor) : tensor.mul(factor).to(tensor.scalar_type());
      });
    }
  }

  void perturb_results(const Node& node, Stack& stack) const {
    for (size_t i = 0; i < stack.size(); ++i) {
      stack[i] = map_tensors(stack[i], [&](const at::Tensor& result) -> at::Tensor {
        const double size = takes_noise(result) ? absolute_error_of(node, result) : 0;
        if (size == 0) return result;
        const at::Tensor error = normal_like(result, size);
        return written_input(node, i) ? result.add_(error) : result.add(error).to(result.scalar_type());
      });
    }
  }

 private:
  at::Tensor normal_like(const at::Tensor& tensor, double size) const {
    const c10::ScalarType dtype = c10::promoteTypes(tensor.scalar_type(), at::kFloat);
    return at::empty_like(tensor, dtype).normal_(0, 1, generator_).mul_(size * gain_);
  }

  double absolute_error_of(const Node& node, const at::Tensor& result) const {
    if (rounds_to_whole_numbers(node)) return 1;
    if (is_plain_arithmetic(node)) return underflow_ > 0 && !is_mask(result) ? underflow_ : 0;
    if (only_sums(node)) return underflow_;
    const auto typical = result.detach().abs().nan_to_num_(0, 0, 0).mean(at::kDouble).item<double>();
    const double unit =
        is_float64(result) ? std::numeric_limits<double>::epsilon() : std::numeric_limits<float>::epsilon();
    const double up_to_one = std::min(typical, 1.0);
    return underflow_ + (approximation_epsilons * unit * (is_pointwise(node) ? up_to_one : typical)) +
           (inner_rounding_ * up_to_one);
  }

  at::Generator generator_;
  double gain_;
  double relative_;
  double underflow_;
  double inner_rounding_;  // A kernel for halves may round its own terms, as the 1 + x in a log_softmax.
};

void restore(Stack& stack, const Stack& decided) {
  for (size_t i = 0; i < decided.size(); ++i) {
    if (!decided[i].isNone()) stack.at(i) = decided[i].deepcopy();
  }
}

}  // namespace

PerturbedCall::PerturbedCall(Rerun on_cpu, Precision precision)
    : on_cpu_(std::move(on_cpu)), precision_(std::move(precision)) {
  clean_outputs_ = on_cpu_.run([&](const Node& node, Stack& stack, torch::jit::Operation& kernel) {
    Decisions decisions{&node, Stack(stack.size()), {}};
    for (size_t i = 0; i < stack.size(); ++i) {
      if (is_decision(node, i, stack[i])) decisions.operands[i] = stack[i].deepcopy();
    }
    kernel(stack);
    for (const c10::IValue& result : stack) decisions.results.push_back(result.isScalar() ? result : c10::IValue());
    decisions_.push_back(std::move(decisions));
  });
}

Leaves PerturbedCall::run(const Perturbation& perturbation) const {
  const NoiseSource noise(precision_, perturbation);
  size_t next = 0;
  return on_cpu_.run([&](const Node& node, Stack& stack, torch::jit::Operation& kernel) {
    const Decisions& decisions = decisions_.at(next++);
    TORCH_CHECK(decisions.node == &node, "noise has changed the model's path");
    restore(stack, decisions.operands);
    const bool computes = !passes_tensors_on(node);
    if (computes) noise.perturb_operands(node, stack);
    kernel(stack);
    if (computes) noise.perturb_results(node, stack);
    restore(stack, decisions.results);
  });
}

}  // namespace mpsrun
