#include <ATen/ops/cat.h>

#include "plan/rewrites.h"
#include "plan/rewriting.h"

namespace mpsrun {
namespace {

// Fused attention kernels need each slice of the result to start on such a boundary.
constexpr int64_t feature_alignment = 8;

using Projections = std::vector<std::pair<Node*, Layer>>;

void merge(const Projections& projections) {
  std::vector<at::Tensor> weights;
  std::vector<at::Tensor> biases;
  Sizes widths;
  for (const auto& [node, layer] : projections) {
    weights.push_back(layer.weight);
    widths.push_back(layer.weight.size(0));
    biases.push_back(layer.bias ? *layer.bias : layer.weight.new_zeros({widths.back()}));
  }
  Node& first = *projections.front().first;
  Graph& graph = *first.owningGraph();
  const torch::jit::WithInsertPoint before(&first);
  const bool has_bias = std::ranges::any_of(projections, [](const auto& each) { return each.second.bias.has_value(); });
  Value* bias = has_bias ? insert_tensor(graph, at::cat(biases)) : graph.insertConstant(c10::IValue());
  Value* whole = insert_like(first, c10::aten::linear, {first.input(0), insert_tensor(graph, at::cat(weights)), bias});
  Sizes sizes = fixed_sizes(first.output());
  sizes.back() = std::accumulate(widths.begin(), widths.end(), int64_t{0});
  whole->setType(first.output()->type()->expect<c10::TensorType>()->withSizes(sizes));
  Value* parts =
      insert_like(first, c10::aten::split_with_sizes, {whole, graph.insertConstant(widths), graph.insertConstant(-1)});
  Node* unpacked = graph.insertNode(graph.createListUnpack(parts->setType(c10::ListType::ofTensors()), widths.size()));
  for (size_t i = 0; i < projections.size(); ++i) replace(projections[i].first->output(), unpacked->output(i));
}

}  // namespace

bool merge_projections(Graph& graph) {
  std::map<size_t, Projections> by_input;
  for (Node* node : top_nodes(graph)) {
    const auto layer = as_linear(*node);
    if (layer && layer->weight.size(0) % feature_alignment == 0)
      by_input[layer->input->unique()].emplace_back(node, *layer);
  }
  std::erase_if(by_input, [](const auto& entry) { return entry.second.size() < 2; });
  for (const auto& entry : by_input) merge(entry.second);
  return !by_input.empty();
}

}  // namespace mpsrun
