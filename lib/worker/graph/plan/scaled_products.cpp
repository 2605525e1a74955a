#include "graph/plan/builder.h"
#include "graph/plan/rewrites.h"

namespace mpsrun {
namespace {

std::optional<double> factor_of(const Node* node) {
  return is_plain(node, c10::aten::mul) && node->inputs().size() == 2 ? number_of(node->input(1)) : std::nullopt;
}

struct Factors {
  double of_product = 1;
  double of_bias = 1;
};

// The layer for this input, with the sizes of its own result.
Value* insert_scaled_layer(Builder& builder, Node& linear, const Layer& layer, Value* input, const Factors& factors) {
  const Sizes sizes = fixed_sizes(linear.output());
  const int64_t rows = c10::multiply_integers(sizes.begin(), sizes.end() - 1);
  Value* bias = builder.constant(layer.bias.value_or(layer.weight.new_zeros({sizes.back()})));
  Value* matrix = builder.reshape(input, {rows, layer.weight.size(1)});
  Value* product =
      builder.call(c10::aten::addmm, {bias, matrix, builder.constant(layer.weight.t())}, {rows, sizes.back()});
  Node& addmm = *product->node();
  const torch::jit::WithInsertPoint before(&addmm);
  addmm.replaceInput(3, addmm.owningGraph()->insertConstant(factors.of_bias));
  addmm.replaceInput(4, addmm.owningGraph()->insertConstant(factors.of_product));
  addmm.copyAttributes(linear);
  name_after(addmm, linear);
  return builder.reshape(product, sizes);
}

bool scale_product_before(Builder& builder, Node& scaling) {
  const std::optional<double> factor = factor_of(&scaling);
  if (!factor || sole_reader(scaling.input(0)) == nullptr) return false;
  Node& linear = *scaling.input(0)->node();
  const std::optional<Layer> layer = as_linear(linear);
  if (!layer) return false;
  builder.move_before(linear);
  replace(scaling.output(), insert_scaled_layer(builder, linear, *layer, layer->input, {*factor, *factor}));
  return true;
}

bool scale_product_after(Builder& builder, Node* scaling) {
  const std::optional<double> factor = factor_of(scaling);
  Node* linear = factor ? sole_reader(scaling->output()) : nullptr;
  const std::optional<Layer> layer = linear != nullptr ? as_linear(*linear) : std::nullopt;
  if (!factor || !layer) return false;
  builder.move_before(*linear);
  replace(linear->output(), insert_scaled_layer(builder, *linear, *layer, scaling->input(0), {.of_product = *factor}));
  return true;
}

}  // namespace

bool scale_products(Graph& graph) {
  bool changed = false;
  for (Node* node : top_nodes(graph)) {
    if (!is_plain(node, c10::aten::silu)) continue;
    Builder builder(graph);
    changed = scale_product_before(builder, *node->input(0)->node()) || changed;
    changed = scale_product_after(builder, sole_reader(node->output())) || changed;
  }
  return changed;
}

}  // namespace mpsrun
