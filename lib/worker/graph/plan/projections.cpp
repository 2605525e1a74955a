#include <ATen/ops/cat.h>

#include "graph/plan/rewrites.h"
#include "graph/plan/rewriting.h"

namespace mpsrun {
namespace {

using Projections = std::vector<std::pair<Node*, Layer>>;

std::optional<Layer> as_projection(Node& node) {
  // Fused attention kernels need each slice of the result to start on such a boundary.
  constexpr int64_t feature_alignment = 8;
  const auto layer = as_linear(node);
  return layer && layer->weight.size(0) % feature_alignment == 0 ? layer : std::nullopt;
}

// One layer at the insert point, whose result has the features of all, side by side.
Value* insert_stacked(const Projections& projections, WeightStore& store) {
  std::vector<at::Tensor> weights;
  std::vector<at::Tensor> biases;
  for (const auto& [node, layer] : projections) {
    weights.push_back(layer.weight);
    biases.push_back(layer.bias ? *layer.bias : layer.weight.new_zeros({layer.weight.size(0)}));
  }
  Node& first = *projections.front().first;
  Graph& graph = *first.owningGraph();
  const bool has_bias = std::ranges::any_of(projections, [](const auto& each) { return each.second.bias.has_value(); });
  Value* bias = has_bias ? insert_tensor(graph, at::cat(biases)) : graph.insertConstant(c10::IValue());
  const at::Tensor weight = store.stacked(weights);
  Sizes sizes = fixed_sizes(first.output());
  sizes.back() = weight.size(0);
  return insert_like(first, c10::aten::linear, {first.input(0), insert_tensor(graph, weight), bias})
      ->setType(first.output()->type()->expect<c10::TensorType>()->withSizes(sizes));
}

void merge(const Projections& projections, WeightStore& store) {
  Sizes widths;
  for (const auto& [node, layer] : projections) widths.push_back(layer.weight.size(0));
  Node& first = *projections.front().first;
  Graph& graph = *first.owningGraph();
  const torch::jit::WithInsertPoint before(&first);
  Value* whole = insert_stacked(projections, store);
  Value* parts =
      insert_like(first, c10::aten::split_with_sizes, {whole, graph.insertConstant(widths), graph.insertConstant(-1)});
  Node* unpacked = graph.insertNode(graph.createListUnpack(parts->setType(c10::ListType::ofTensors()), widths.size()));
  for (size_t i = 0; i < projections.size(); ++i) replace(projections[i].first->output(), unpacked->output(i));
}

}  // namespace

bool merge_projections(Graph& graph, const RewriteContext& context) {
  std::map<size_t, Projections> by_input;
  for (Node* node : top_nodes(graph)) {
    if (const auto layer = as_projection(*node)) by_input[layer->input->unique()].emplace_back(node, *layer);
  }
  std::erase_if(by_input, [](const auto& entry) { return entry.second.size() < 2; });
  for (const auto& entry : by_input) merge(entry.second, context.weights);
  return !by_input.empty();
}

}  // namespace mpsrun
