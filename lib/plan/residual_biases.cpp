#include <ATen/ops/mv.h>

#include "plan/rewrites.h"
#include "plan/rewriting.h"

namespace mpsrun {
namespace {

constexpr size_t bias_of_linear = 2;
constexpr size_t weight_of_norm = 2;
constexpr size_t bias_of_norm = 3;

// A shift costs the norm's result about as many bits as it is larger than that result.
constexpr double largest_relative_shift = 4;

using NewBiases = std::vector<std::tuple<Node*, size_t, at::Tensor>>;

// The norm adds the shift, and each reader but the sum takes it off again. Nothing if one of them cannot.
std::optional<NewBiases> biases_for_shift(Node& norm, const Node& sum, const at::Tensor& shift) {
  const auto weight = constant_tensor(norm.input(weight_of_norm));
  const auto bias = constant_tensor(norm.input(bias_of_norm));
  if (!weight || !bias || weight->sizes() != shift.sizes() ||
      !shift.abs().le(weight->abs().add(bias->abs()).mul(largest_relative_shift)).all().item<bool>())
    return std::nullopt;
  NewBiases biases{{&norm, bias_of_norm, bias->add(shift)}};
  for (const torch::jit::Use& use : norm.output()->uses()) {
    if (use.user == &sum) continue;
    const std::optional<Layer> reader = as_linear(*use.user);
    if (!reader) return std::nullopt;
    const at::Tensor gain = at::mv(reader->weight, shift);
    if (!gain.isfinite().all().item<bool>()) return std::nullopt;
    biases.emplace_back(use.user, bias_of_linear, reader->bias ? reader->bias->sub(gain) : gain.neg());
  }
  return biases;
}

bool move_bias_of(Node& linear) {
  const std::optional<Layer> layer = as_linear(linear);
  if (!layer || !layer->bias || dtype_of(linear.output()) != at::kFloat) return false;
  const std::optional<Residual> residual = residual_after(linear.output());
  if (!residual || residual->other == layer->input || !is_plain(residual->other->node(), c10::aten::layer_norm))
    return false;
  const std::optional<NewBiases> biases = biases_for_shift(*residual->other->node(), *residual->sum, *layer->bias);
  if (!biases) return false;
  Graph& graph = *linear.owningGraph();
  for (const auto& [node, position, bias] : *biases) {
    const torch::jit::WithInsertPoint before(node);
    node->replaceInput(position, insert_tensor(graph, bias));
  }
  const torch::jit::WithInsertPoint before(&linear);
  linear.replaceInput(bias_of_linear, graph.insertConstant(c10::IValue()));
  return true;
}

}  // namespace

bool move_residual_biases(Graph& graph) {
  bool changed = false;
  for (Node* node : top_nodes(graph)) changed |= move_bias_of(*node);
  return changed;
}

}  // namespace mpsrun
