#include "graph/plan/attention_pattern.h"

#include <torch/csrc/jit/ir/constants.h>

#include <numeric>

namespace mpsrun {
namespace {

constexpr int most_steps = 10;

// A smaller fill leaves a masked key some weight beside ordinary scores.
constexpr double least_closing_fill = 1e9;

bool is_batched_product(const Node* node) {
  if ((!is_plain(node, c10::aten::matmul) && !is_plain(node, c10::aten::bmm) && !is_plain(node, c10::aten::mm)) ||
      node->inputs().size() != 2 || !sizes_of(node->input(1)))
    return false;
  const Sizes left = fixed_sizes(node->input(0));
  const Sizes right = fixed_sizes(node->input(1));
  const bool broadcasts =
      left.size() < 2 || left.size() != right.size() || !std::equal(left.begin(), left.end() - 2, right.begin());
  return !broadcasts;
}

// It leaves each matrix as it is, and at most arranges the batch dimensions in another way.
bool keeps_matrices(const Node* node) {
  if (is_plain(node, c10::aten::contiguous) || is_plain(node, c10::aten::clone)) return true;
  if (!is_plain(node, c10::aten::reshape) && !is_plain(node, c10::aten::unsqueeze) &&
      !is_plain(node, c10::aten::squeeze))
    return false;
  const Sizes before = fixed_sizes(node->input(0));
  const Sizes after = fixed_sizes(node->output());
  return before.size() >= 2 && after.size() >= 2 && std::equal(before.end() - 2, before.end(), after.end() - 2);
}

bool swaps_last_two_dimensions(const Node* node) {
  std::optional<Sizes> order = permutation_of(node);
  if (!order || order->size() < 2) return false;
  std::swap(order->back(), order->end()[-2]);
  return std::ranges::is_sorted(*order);
}

struct Scaling {
  Value* input;
  double factor;
};

std::optional<Scaling> scaling_in(Node* node) {
  const bool divides = is_plain(node, c10::aten::div);
  if ((!divides && !is_plain(node, c10::aten::mul)) || node->inputs().size() != 2) return std::nullopt;
  const size_t side = !divides && number_of(node->input(0)) ? 1 : 0;
  const auto number = number_of(node->input(1 - side));
  if (!number || !sizes_of(node->input(side)) || dtype_of(node->input(side)) != dtype_of(node->output()))
    return std::nullopt;
  return Scaling{node->input(side), divides ? 1 / *number : *number};
}

void scale(Attention& attention, double factor) {
  attention.scale *= factor;
  attention.largest_scale *= std::max(std::abs(factor), 1.0);
}

Value* without_regrouping(Value* value) {
  while (keeps_matrices(value->node())) value = value->node()->input(0);
  return value;
}

Value* without_scaling(Value* value, Attention& attention) {
  value = without_regrouping(value);
  const auto scaling = scaling_in(value->node());
  if (!scaling) return value;
  scale(attention, scaling->factor);
  return without_scaling(scaling->input, attention);
}

Attention from_product(Node& product) {
  Attention attention;
  attention.queries = without_scaling(product.input(0), attention);
  attention.keys = without_scaling(product.input(1), attention);
  if (!swaps_last_two_dimensions(attention.keys->node())) return attention;
  attention.keys = without_scaling(attention.keys->node()->input(0), attention);
  attention.keys_are_transposed = false;
  return attention;
}

std::optional<Attention> scores_in(Value* value, int steps);

std::optional<Attention> unshared_scores_in(Value* value, int steps) {
  return sole_reader(value) && steps < most_steps ? scores_in(value, steps + 1) : std::nullopt;
}

std::optional<Attention> masked(Node& node, Value* scores, const Mask& mask, int steps) {
  if (!sizes_of(mask.values) || sizes_of(scores) != mask.score_sizes || dtype_of(scores) != dtype_of(node.output()))
    return std::nullopt;
  if (mask.values->type()->expectRef<c10::TensorType>().device() !=
      scores->type()->expectRef<c10::TensorType>().device())
    return std::nullopt;
  std::optional<Attention> attention = unshared_scores_in(scores, steps);
  if (attention) attention->masks.push_back(mask);
  return attention;
}

std::optional<Attention> filled(Node& node, Value* scores, const Mask& mask, const Value* fill, int steps) {
  const double depth = -number_of(fill).value_or(0);
  if (dtype_of(mask.values) != at::kBool || !(depth >= least_closing_fill)) return std::nullopt;
  std::optional<Attention> attention = masked(node, scores, mask, steps);
  if (attention) attention->least_fill = std::min(attention->least_fill, depth);
  return attention;
}

std::optional<Attention> scores_in(Value* value, int steps) {
  Node* node = value->node();
  if (!sizes_of(value)) return std::nullopt;
  if (is_batched_product(node)) return from_product(*node);
  if (keeps_matrices(node)) return unshared_scores_in(node->input(0), steps);
  if (const auto scaling = scaling_in(node)) {
    std::optional<Attention> attention = unshared_scores_in(scaling->input, steps);
    if (!attention || !attention->masks.empty()) return std::nullopt;
    scale(*attention, scaling->factor);
    return attention;
  }
  const Sizes sizes = fixed_sizes(value);
  if (is_plain(node, c10::aten::masked_fill))
    return filled(*node, node->input(0), {node->input(1), sizes, false}, node->input(2), steps);
  if (is_plain(node, c10::aten::where) && node->inputs().size() == 3) {
    const bool true_is_open = number_of(node->input(2)).has_value();
    return filled(*node, node->input(true_is_open ? 1 : 2), {node->input(0), sizes, true_is_open},
                  node->input(true_is_open ? 2 : 1), steps);
  }
  if (!is_unscaled(node, c10::aten::add)) return std::nullopt;
  for (const size_t side : {0, 1}) {
    Value* mask = node->input(1 - side);
    if (dtype_of(mask) != dtype_of(value)) continue;
    if (auto attention = masked(*node, node->input(side), {mask, sizes}, steps)) return attention;
  }
  return std::nullopt;
}

// A decomposed attention ends in where(the row is all minus infinity, 0, softmax). Guards rule such rows out.
Value* without_closed_rows(Node& softmax) {
  const auto operand_of = [](Value* value, c10::Symbol kind) {
    return value != nullptr && is_plain(value->node(), kind) ? value->node()->input(0) : nullptr;
  };
  for (const torch::jit::Use& use : softmax.output()->uses()) {
    Node* choice = use.user;
    if (!is_plain(choice, c10::aten::where) || use.offset != 2 || choice->owningBlock() != softmax.owningBlock())
      continue;
    Value* has_open_key = operand_of(choice->input(0), c10::aten::logical_not);
    Value* is_closed = operand_of(operand_of(has_open_key, c10::aten::any), c10::aten::logical_not);
    if (operand_of(is_closed, c10::aten::eq) != softmax.input(0) || number_of(is_closed->node()->input(1)) != -HUGE_VAL)
      continue;
    Sizes rows = fixed_sizes(softmax.output());
    rows.back() = 1;
    if (sizes_of(has_open_key) == rows && sizes_of(choice->output()) == sizes_of(softmax.output()) &&
        dtype_of(choice->output()) == dtype_of(softmax.output()))
      return choice->output();
  }
  return softmax.output();
}

bool is_softmax_over_keys(const Node* node) {
  if (!is_plain(node, c10::aten::softmax) || dtype_of(node->output()) != dtype_of(node->input(0))) return false;
  const Sizes sizes = fixed_sizes(node->output());
  const int64_t dimension = torch::jit::constant_as<int64_t>(node->input(1)).value_or(0);
  return sizes.size() >= 2 && std::ranges::count(sizes, 0) == 0 &&
         (dimension == -1 || dimension + 1 == std::ssize(sizes));
}

}  // namespace

std::optional<Attention> attention_around(Node* softmax) {
  if (!is_softmax_over_keys(softmax)) return std::nullopt;
  Value* weights = without_closed_rows(*softmax);
  // Scores or weights that are read elsewhere would be computed twice.
  const size_t readers = weights == softmax->output() ? 1 : 2;
  if (softmax->input(0)->uses().size() > readers || softmax->output()->uses().size() > readers) return std::nullopt;
  std::optional<Attention> attention = scores_in(softmax->input(0), 0);
  if (!attention || !(attention->scale > 0) || !std::isfinite(attention->largest_scale)) return std::nullopt;
  while (keeps_matrices(sole_reader(weights))) weights = sole_reader(weights)->output();
  Node* result = sole_reader(weights);
  if (!is_batched_product(result) || result->input(0) != weights) return std::nullopt;
  attention->values = without_regrouping(result->input(1));
  attention->score_sizes = fixed_sizes(softmax->output());
  attention->result = result;
  return attention;
}

}  // namespace mpsrun
