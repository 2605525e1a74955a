#include <ATen/ops/mv.h>

#include "graph/plan/rewrites.h"
#include "graph/plan/weighted.h"

namespace mpsrun {
namespace {

// A shift costs the norm's result about as many bits as it is larger than that result.
constexpr double largest_relative_shift = 4;

using NewBiases = std::vector<std::pair<Weighted, at::Tensor>>;

std::optional<Weighted> as_weighted_linear(Node& node) { return as_linear(node) ? as_weighted(node) : std::nullopt; }

// The norm adds the shift, and each reader but the sum takes it off again. Nothing if one of them cannot.
std::optional<NewBiases> biases_for_shift(Node& layer_norm, const Node& sum, const at::Tensor& shift) {
  const std::optional<Weighted> norm = as_weighted(layer_norm);
  if (!norm || !norm->bias || norm->weight.sizes() != shift.sizes() ||
      !shift.abs().le(norm->weight.abs().add(norm->bias->abs()).mul(largest_relative_shift)).all().item<bool>())
    return std::nullopt;
  NewBiases biases{{*norm, norm->bias->add(shift)}};
  for (const torch::jit::Use& use : layer_norm.output()->uses()) {
    if (use.user == &sum) continue;
    const std::optional<Weighted> reader = as_weighted_linear(*use.user);
    if (!reader) return std::nullopt;
    const at::Tensor gain = at::mv(reader->weight, shift);
    if (!is_finite(gain)) return std::nullopt;
    biases.emplace_back(*reader, reader->bias ? reader->bias->sub(gain) : gain.neg());
  }
  return biases;
}

bool move_bias_of(Node& linear) {
  const std::optional<Weighted> layer = as_weighted_linear(linear);
  if (!layer || !layer->bias || dtype_of(linear.output()) != at::kFloat) return false;
  const std::optional<Residual> residual = residual_after(linear.output());
  if (!residual || residual->other == linear.input(0) || !is_plain(residual->other->node(), c10::aten::layer_norm))
    return false;
  const std::optional<NewBiases> biases = biases_for_shift(*residual->other->node(), *residual->sum, *layer->bias);
  if (!biases) return false;
  for (const auto& [changed, bias] : *biases) set_bias(changed, bias);
  drop_bias(*layer);
  return true;
}

}  // namespace

bool move_residual_biases(Graph& graph) {
  bool changed = false;
  for (Node* node : top_nodes(graph)) changed |= move_bias_of(*node);
  return changed;
}

}  // namespace mpsrun
