#include <ATen/ops/cat.h>

#include "base/text.h"
#include "graph/plan/rewrites.h"
#include "graph/plan/rewriting.h"
#include "graph/quantize/packed_layers.h"

namespace mpsrun {
namespace {

constexpr size_t bias_input = 2;

// A linear layer, plain or packed.
struct Projection {
  Node* node;
  std::map<size_t, at::Tensor> weights;  // By input. Each has a row for each feature.
  std::optional<at::Tensor> bias;
  std::string form;  // Equal for those that can be stacked.

  int64_t features() const { return weights.begin()->second.size(0); }
};

using Projections = std::vector<Projection>;

std::optional<Projection> as_projection(Node& node) {
  if (const auto layer = as_linear(node)) return Projection{&node, {{1, layer->weight}}, layer->bias, ""};
  const auto packed = is_plain(&node, packed_linear_kind()) ? packed_weight_of(node) : std::nullopt;
  if (!packed) return std::nullopt;
  const std::optional<at::Tensor> bias = constant_tensor(node.input(bias_input));
  if (bias ? bias->sizes() != packed->rows() : !node.input(bias_input)->mustBeNone()) return std::nullopt;
  Projection projection{
      &node,
      {},
      bias,
      concat(packed->bits, packed->codes.scalar_type(), packed->group_size(), ' ', packed->offsets.defined())};
  for (const size_t i : weight_inputs_of(node)) {
    if (const auto tensor = constant_tensor(node.input(i))) projection.weights.emplace(i, *tensor);
  }
  return projection;
}

at::Tensor stacked_biases(const Projections& projections) {
  std::vector<at::Tensor> biases;
  for (const Projection& each : projections) {
    const at::Tensor& floating = each.weights.rbegin()->second;
    biases.push_back(each.bias ? *each.bias : floating.new_zeros({each.features()}));
  }
  return at::cat(biases);
}

// One layer at the insert point, whose result has the features of all, side by side.
Value* insert_stacked(const Projections& projections, int64_t features, WeightStore& store) {
  Node& first = *projections.front().node;
  Graph& graph = *first.owningGraph();
  std::vector<Value*> inputs = first.inputs().vec();
  if (std::ranges::any_of(projections, [](const Projection& each) { return each.bias.has_value(); }))
    inputs[bias_input] = insert_tensor(graph, stacked_biases(projections));
  for (const auto& entry : projections.front().weights) {
    std::vector<at::Tensor> parts;
    for (const Projection& each : projections) parts.push_back(each.weights.at(entry.first));
    inputs[entry.first] = insert_tensor(graph, store.stacked(parts));
  }
  Sizes sizes = fixed_sizes(first.output());
  sizes.back() = features;
  return insert_like(first, first.kind(), inputs)
      ->setType(first.output()->type()->expect<c10::TensorType>()->withSizes(sizes));
}

void merge(const Projections& projections, WeightStore& store) {
  Sizes widths;
  for (const Projection& each : projections) widths.push_back(each.features());
  Node& first = *projections.front().node;
  Graph& graph = *first.owningGraph();
  const torch::jit::WithInsertPoint before(&first);
  Value* whole = insert_stacked(projections, c10::sum_integers(widths), store);
  Value* parts =
      insert_like(first, c10::aten::split_with_sizes, {whole, graph.insertConstant(widths), graph.insertConstant(-1)});
  Node* unpacked = graph.insertNode(graph.createListUnpack(parts->setType(c10::ListType::ofTensors()), widths.size()));
  for (size_t i = 0; i < projections.size(); ++i) replace(projections[i].node->output(), unpacked->output(i));
}

}  // namespace

bool merge_projections(Graph& graph, const RewriteContext& context) {
  // Fused attention kernels need each slice of the result to start on such a boundary.
  constexpr int64_t feature_alignment = 8;
  std::map<std::pair<size_t, std::string>, Projections> by_input;
  for (Node* node : top_nodes(graph)) {
    const std::optional<Projection> projection = as_projection(*node);
    if (projection && projection->features() % feature_alignment == 0)
      by_input[{node->input(0)->unique(), projection->form}].push_back(*projection);
  }
  std::erase_if(by_input, [](const auto& entry) { return entry.second.size() < 2; });
  for (const auto& entry : by_input) merge(entry.second, context.weights);
  return !by_input.empty();
}

}  // namespace mpsrun
