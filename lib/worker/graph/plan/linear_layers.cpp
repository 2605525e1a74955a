#include "graph/plan/builder.h"
#include "graph/plan/rewrites.h"

namespace mpsrun {
namespace {

// x @ matrix + bias, with a constant matrix.
std::optional<Layer> as_product(Node& node, WeightStore& store) {
  const bool adds = is_plain(&node, c10::aten::addmm) && node.inputs().size() == 5 && number_of(node.input(3)) == 1 &&
                    number_of(node.input(4)) == 1;
  const bool multiplies =
      (is_plain(&node, c10::aten::mm) || is_plain(&node, c10::aten::matmul)) && node.inputs().size() == 2;
  if (!adds && !multiplies) return std::nullopt;
  Value* input = node.input(adds ? 1 : 0);
  const auto matrix = constant_tensor(node.input(adds ? 2 : 1));
  if (!matrix || matrix->dim() != 2 || !matrix->is_floating_point() || matrix->layout() != at::kStrided ||
      sizes_of(input).value_or(Sizes()).empty())
    return std::nullopt;
  const auto bias = adds ? constant_tensor(node.input(0)) : std::nullopt;
  if (adds && (!bias || bias->sizes() != matrix->size(1))) return std::nullopt;
  if (matrix->is_cpu() || matrix->t().is_contiguous()) return Layer{input, matrix->t(), bias};
  // MPS has had wrong results for weights that are not contiguous.
  const auto weight =
      store.scaled(*matrix, "transposed", [](const at::Tensor& source) { return source.t().contiguous(); });
  return weight ? std::optional(Layer{input, *weight, bias}) : std::nullopt;
}

std::optional<Convolution> as_convolution_of_one_pixel(Node& node) {
  auto convolution = as_convolution(node);
  if (!convolution || convolution->groups != 1 || convolution->padding != Sizes{0, 0} ||
      !convolution->weight.is_floating_point())
    return std::nullopt;
  const Sizes sizes = fixed_sizes(convolution->input);
  return sizes[2] == 1 && sizes[3] == 1 ? convolution : std::nullopt;
}

// Exporters flatten the batch dimensions around a product, which would hide the layers that read one input.
Value* unflattened(Value* input) {
  Node* maker = input->node();
  if (!is_plain(maker, c10::aten::reshape)) return input;
  const Sizes before = fixed_sizes(maker->input(0));
  return !before.empty() && before.back() == fixed_sizes(input).back() ? maker->input(0) : input;
}

void replace_with_linear(Builder& builder, Node& node, const Layer& layer) {
  Sizes sizes = fixed_sizes(layer.input);
  sizes.back() = layer.weight.size(0);
  std::vector<torch::jit::NamedValue> operands{layer.input, builder.constant(layer.weight)};
  if (layer.bias) operands.emplace_back(builder.constant(*layer.bias));
  Value* result = builder.call(c10::aten::linear, operands, sizes);
  replace(node.output(), builder.reshape(result, fixed_sizes(node.output())));
}

}  // namespace

bool raise_linear_layers(Graph& graph, const RewriteContext& context) {
  Builder builder(graph);
  bool changed = false;
  for (Node* node : top_nodes(graph)) {
    const auto layer = as_product(*node, context.weights);
    if (!layer) continue;
    builder.move_before(*node);
    replace_with_linear(builder, *node, {unflattened(layer->input), layer->weight, layer->bias});
    changed = true;
  }
  return changed;
}

bool raise_convolutions_of_one_pixel(Graph& graph) {
  Builder builder(graph);
  bool changed = false;
  for (Node* node : top_nodes(graph)) {
    const auto convolution = as_convolution_of_one_pixel(*node);
    if (!convolution) continue;
    builder.move_before(*node);
    const Sizes sizes = fixed_sizes(convolution->input);
    replace_with_linear(
        builder, *node,
        {builder.reshape(convolution->input, {sizes[0], sizes[1]}), convolution->weight.flatten(1), convolution->bias});
    changed = true;
  }
  return changed;
}

}  // namespace mpsrun
