#include "measure/diagnose/divergence.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/ops/empty_like.h>

#include "base/text.h"
#include "data/tensor/dtype.h"
#include "data/tensor/leaves.h"
#include "data/tensor/nested.h"
#include "graph/ir/source_lines.h"
#include "graph/runtime/foreign_device.h"
#include "graph/runtime/intercept.h"
#include "measure/compare/compare.h"
#include "measure/compare/ties.h"
#include "measure/diagnose/distributions.h"
#include "measure/diagnose/large_layers.h"

namespace mpsrun {
namespace {

// A device may round differently by this many times what one rounding of the inputs does to the CPU's result.
constexpr double rounding_allowance = 16;

// Applies `change` to the bytes that the tensor spans, and keeps its strides: clone() would drop the very
// strides that expose a bad kernel.
at::Tensor restrided(const at::Tensor& tensor, const TensorMap& change) {
  const at::Tensor plain = tensor.detach();
  if (plain.layout() != at::kStrided || plain.is_quantized() || plain.is_nested() || plain.numel() == 0)
    return change(plain);
  int64_t span = 1;
  for (int64_t i = 0; i < plain.dim(); ++i) span += (plain.size(i) - 1) * plain.stride(i);
  return change(plain.as_strided({span}, {1})).as_strided(plain.sizes(), plain.strides(), 0);
}

Stack snapshot(const Stack& values) {
  return map_tensors(values, [](const at::Tensor& tensor) {
    return restrided(tensor, [](const at::Tensor& bytes) { return bytes.is_cpu() ? bytes.clone() : bytes.cpu(); });
  });
}

// All but a large weight, which nothing writes to.
Stack snapshot_of_arguments(const Node& node, Stack arguments) {
  const std::optional<size_t> weight = large_weight_of(node, arguments);
  if (!weight) return snapshot(arguments);
  c10::IValue kept = std::exchange(arguments[*weight], c10::IValue());
  arguments = snapshot(arguments);
  arguments[*weight] = std::move(kept);
  return arguments;
}

Stack replay_whole(const Node& node, const Stack& arguments, torch::jit::Operation& kernel) {
  const bool keeps_dtype = node.kind() == c10::aten::view || node.kind() == c10::aten::to;
  Stack stack = map_tensors(arguments, [&](const at::Tensor& tensor) {
    return restrided(tensor, [&](const at::Tensor& bytes) {
      if (is_half(bytes) && !keeps_dtype) return bytes.to(at::kFloat);
      return node.schema().is_mutable() ? bytes.clone() : bytes;
    });
  });
  for (c10::IValue& argument : stack) {
    if (argument.isDevice()) argument = c10::Device(at::kCPU);
  }
  kernel(stack);
  return stack;
}

Stack replay(const Node& node, const Stack& arguments, torch::jit::Operation& kernel) {
  const std::optional<size_t> weight = large_weight_of(node, arguments);
  if (!weight) return replay_whole(node, arguments, kernel);
  const auto replay_slice = [&](const Stack& part) { return replay_whole(node, part, kernel).front().toTensor(); };
  return {run_in_slices(node, arguments, *weight, replay_slice)};
}

// Uninitialised memory, and factors that are only unique up to sign or order.
bool has_no_single_right_result(const Node& node) {
  static const std::set<std::string> decompositions{"aten::linalg_eig", "aten::linalg_eigh", "aten::linalg_qr",
                                                    "aten::linalg_svd", "aten::qr",          "aten::svd"};
  const std::string op = op_name(node);
  return contains(op, "empty") || op.starts_with("aten::resize") || decompositions.contains(op);
}

// Among equal values, any position is right.
bool is_index_of_tied_values(const Node& node, size_t result) {
  const std::string op = op_name(node);
  return result == 1 && !selects_by_score(node) &&
         (contains(op, "max_pool") || op == "aten::mode" || op == "aten::cummax" || op == "aten::cummin");
}

bool only_made_a_view(const Node& node, const Stack& arguments, const Stack& results) {
  if (!is_view(node)) return false;
  const at::Tensor base = arguments[aliased_input(node).value_or(0)].toTensor();
  return std::ranges::all_of(
      tensors_in(results), [&](const at::Tensor& result) { return !result.has_storage() || result.is_alias_of(base); });
}

std::vector<TensorLayout> layouts_of(const Stack& values) {
  std::vector<TensorLayout> layouts;
  for (const at::Tensor& tensor : tensors_in(values)) {
    if (tensor.layout() != at::kStrided || tensor.is_nested()) continue;
    layouts.push_back(
        {tensor.sizes().vec(), tensor.strides().vec(), tensor.storage_offset(), dtype_name(tensor.scalar_type())});
  }
  return layouts;
}

bool any_value(const Stack& values, const TensorMap& test) {
  return std::ranges::any_of(tensors_in(values), [&](const at::Tensor& tensor) {
    return tensor.is_floating_point() && tensor.layout() == at::kStrided && !c10::isFloat8Type(tensor.scalar_type()) &&
           test(tensor).any().item<bool>();
  });
}

// Among the same scores, only equal ones tie. NMS also rounds the overlaps.
bool chose_as_well(const Node& node, const OperatorCall& call, const Stack& actual, const Precision& precision) {
  const auto allowed = node.kind().is_aten() ? std::nullopt : std::optional(precision);
  return selects_by_score(node) && is_tie(node, call.arguments, call.expected, actual, allowed);
}

class DivergenceFinder {
 public:
  DivergenceFinder(const Device& device, std::optional<int64_t> most_calls)
      : device_(device), most_calls_(most_calls) {}

  void visit(const Node& node, Stack& stack, torch::jit::Operation& kernel) {
    if (most_calls_ && !blamed_.contains(&node) && ++calls_[{&node, call_signature(stack, false)}] > *most_calls_) {
      run_operator_on(device_, node, stack, kernel);
    } else {
      run_and_check(node, stack, kernel);
    }
  }

  Divergences take() { return std::move(found_); }

 private:
  void run_and_check(const Node& node, Stack& stack, torch::jit::Operation& kernel) {
    const auto aliased = aliased_input(node);
    const bool in_place = aliased && writes_to_input(node, *aliased);
    const Stack on_device = stack;
    Stack arguments = in_place ? snapshot(stack) : Stack();
    run_operator_on(device_, node, stack, kernel);
    if (tensors_in(stack).empty() || has_no_single_right_result(node) || only_made_a_view(node, on_device, stack))
      return;
    if (!in_place) arguments = snapshot_of_arguments(node, on_device);

    const at::Generator& generator = at::detail::getDefaultCPUGenerator();
    const at::Tensor random_state = generator.get_state();
    Stack expected;
    try {
      expected = replay(node, arguments, kernel);
    } catch (const c10::Error&) {
      return;  // An operator that only the device has.
    }
    const bool is_random = !random_state.equal(generator.get_state());
    if (is_random && !sampled_.insert(&node).second) return;

    ++found_.checked;
    const Stack actual = snapshot(stack);
    const auto describe = [&](const std::string& kind, const std::string& message, std::optional<double> error) {
      return WrongOperator{
          &node, {kind, op_name(node), where_of(node), "", message, layouts_of(on_device), layouts_of(stack), error}};
    };
    if (is_random) {
      const auto draw_on_device = [&] {
        Stack again = on_device;
        if (in_place) again[*aliased] = again[*aliased].toTensor().clone().copy_(arguments[*aliased].toTensor());
        run_operator_on(device_, node, again, kernel);
        return again;
      };
      if (draw_alike(draw_on_device, [&] { return replay(node, arguments, kernel); })) return;
      if (found_.wrong.empty()) found_.first_wrong_call = {snapshot(arguments), expected};
      found_.wrong.push_back(describe("value", "it draws from another distribution", std::nullopt));
      found_.wrong.back().is_random = true;
    } else if (const auto difference = first_difference(node, {arguments, expected}, actual, kernel)) {
      if (found_.wrong.empty()) found_.first_wrong_call = {snapshot(arguments), expected};
      if (blamed_.insert(&node).second)
        found_.wrong.push_back(describe("value", difference->message, difference->max_abs_error));
      correct(stack, expected);
    } else if (const auto kind = found_.overflow ? std::nullopt : overflow_in(node, arguments, actual, expected)) {
      const std::string dtype = dtype_name(tensors_in(actual).front().scalar_type());
      found_.overflow =
          describe(*kind, *kind == "nan" ? "it makes NaN in " + dtype : "its result is beyond the range of " + dtype,
                   std::nullopt);
      found_.overflow_call = {snapshot(arguments), expected};
    }
  }

  Precision precision_for(const Node& node, const Stack& arguments, const Stack& results) const {
    Precision precision = Precision::of(at::kDouble);
    for (const at::Tensor& tensor :
         tensors_in(Stack{c10::ivalue::Tuple::create(arguments), c10::ivalue::Tuple::create(results)})) {
      if (tensor.is_floating_point() || tensor.is_complex())
        precision = coarser(precision, Precision::of(tensor.scalar_type()));
    }
    return device_.uses_tf32(op_name(node)) ? precision.with_tf32() : precision;
  }

  // How far one rounding of the inputs moves the CPU's result. A sum that cancels has no digit to agree in.
  static double rounding_noise(const Node& node, const OperatorCall& call, size_t result, const Precision& precision,
                               torch::jit::Operation& kernel) {
    const at::Generator generator = at::detail::createCPUGenerator(0);
    double noise = 0;
    for (int trial = 0; trial < 3; ++trial) {
      const Stack moved = map_tensors(snapshot(call.arguments), [&](const at::Tensor& tensor) {
        if (!tensor.is_floating_point()) return tensor;
        const at::Tensor wide = is_half(tensor) ? tensor.to(at::kFloat) : tensor;
        return wide.mul(at::empty_like(wide).normal_(1, precision.epsilon, generator));
      });
      const at::Tensor changed = replay(node, moved, kernel)[result].toTensor();
      const at::Tensor& expected = call.expected[result].toTensor();
      if (changed.sizes() == expected.sizes())
        noise = std::max(noise, changed.sub(expected).abs().nan_to_num(0, 0, 0).max().item<double>());
    }
    return noise;
  }

  std::optional<LeafComparison> first_difference(const Node& node, const OperatorCall& call, const Stack& actual,
                                                 torch::jit::Operation& kernel) const {
    const Precision precision = precision_for(node, call.arguments, actual);
    for (size_t i = 0; i < actual.size(); ++i) {
      if ((!node.output(i)->hasUses() && !written_input(node, i)) || is_index_of_tied_values(node, i)) continue;
      const Leaves ours = leaves_of(actual[i]);
      Leaves theirs = leaves_of(call.expected[i]);
      for (size_t k = 0; k < std::min(ours.size(), theirs.size()); ++k) {
        if (ours[k].value.isTensor() && is_half(ours[k].value.toTensor()))
          theirs[k].value = theirs[k].value.toTensor().to(ours[k].value.toTensor().scalar_type());
      }
      if (std::ranges::equal(ours, theirs, are_identical, &Leaf::value, &Leaf::value)) continue;
      const std::vector<LeafComparison> leaves = compare_leaves(ours, theirs, {precision});
      const auto leaf = std::ranges::find(leaves, Status::Mismatch, &LeafComparison::status);
      if (leaf == leaves.end() || (i + 1 == actual.size() && chose_as_well(node, call, actual, precision))) continue;
      const bool may_cancel =
          leaf->passing_atol && !is_pointwise(node) && actual[i].isTensor() && actual[i].toTensor().is_floating_point();
      if (may_cancel && leaf->max_abs_error <= rounding_allowance * rounding_noise(node, call, i, precision, kernel))
        continue;
      return *leaf;
    }
    return std::nullopt;
  }

  static std::optional<std::string> overflow_in(const Node& node, const Stack& arguments, const Stack& actual,
                                                const Stack& expected) {
    const auto is_not_finite = [](const at::Tensor& tensor) { return tensor.isfinite().logical_not(); };
    const auto is_nan = [](const at::Tensor& tensor) { return tensor.isnan(); };
    if (std::ranges::none_of(tensors_in(actual), is_half) || !any_value(actual, is_not_finite) ||
        any_value(snapshot(arguments), is_nan))
      return std::nullopt;
    if (any_value(actual, is_nan)) return "nan";
    // The sum of a mask and a score may well be -inf; if it does harm, a NaN follows.
    const bool is_sum = op_name(node).starts_with("aten::add");
    const auto overflowed = [&](const at::Tensor& tensor) { return is_sum ? tensor.isposinf() : tensor.isinf(); };
    const bool was_finite = !any_value(node.kind() == c10::aten::to ? arguments : expected, overflowed);
    return was_finite && any_value(actual, overflowed) ? std::optional<std::string>("overflow") : std::nullopt;
  }

  void correct(Stack& results, const Stack& expected) const {
    for (size_t i = 0; i < results.size(); ++i) {
      const bool fits = results[i].isTensor() && results[i].toTensor().defined() &&
                        results[i].toTensor().sizes() == expected[i].toTensor().sizes();
      if (fits) {
        const at::Tensor result = results[i].toTensor().detach();
        result.copy_(expected[i].toTensor().to(result.scalar_type()));
      } else {
        results[i] = map_tensors(expected[i], [&](const at::Tensor& tensor) { return device_.upload(tensor); });
      }
    }
  }

  const Device& device_;
  std::optional<int64_t> most_calls_;
  std::map<std::pair<const Node*, std::string>, int64_t> calls_;
  std::set<const Node*> blamed_;
  std::set<const Node*> sampled_;
  Divergences found_;
};

}  // namespace

Divergences find_divergences(const Rerun& on_device, std::optional<int64_t> most_calls) {
  DivergenceFinder finder(*on_device.device, most_calls);
  Leaves outputs = on_device.run(
      [&](const Node& node, Stack& stack, torch::jit::Operation& kernel) { finder.visit(node, stack, kernel); });
  Divergences found = finder.take();
  found.corrected_outputs = std::move(outputs);
  return found;
}

}  // namespace mpsrun
