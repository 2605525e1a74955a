// These operators exist only where libtorch was built with oneDNN, so they are called by name.
#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/csrc/jit/ir/constants.h>

#include <ranges>

#include "engine/libtorch/rewrites.h"
#include "graph/ir/program.h"
#include "graph/plan/guards.h"
#include "graph/plan/rewriting.h"

namespace mpsrun {
namespace {

// Below this many multiplications, a call into oneDNN costs more than it saves.
constexpr int64_t least_work = 1'000'000;

struct Activation {
  Node* node = nullptr;
  std::string name = "none";
  std::vector<c10::IValue> bounds{};
  std::string algorithm{};
};

Activation activation_after(const Value* value, const Growth& growth) {
  static const std::map<c10::Symbol, std::string> names{
      {c10::aten::relu, "relu"},  {c10::aten::hardswish, "hardswish"}, {c10::aten::hardsigmoid, "hardsigmoid"},
      {c10::aten::silu, "swish"}, {c10::aten::hardtanh, "hardtanh"},   {c10::aten::gelu, "gelu"}};
  Node* node = sole_reader(value);
  if (node == nullptr || !names.contains(node->kind()) || !is_plain(node, node->kind()) || !can_be_guarded(growth))
    return {};
  Activation found{node, names.at(node->kind())};
  for (const Value* argument : node->inputs().slice(1)) {
    const c10::IValue setting = torch::jit::toIValue(argument).value_or(c10::IValue());
    if (setting.isString()) found.algorithm = setting.toStringRef();
    if (setting.isScalar()) found.bounds.emplace_back(setting.toScalar().toDouble());
  }
  return found;
}

void add_activation(Graph& graph, const Activation& activation, std::vector<Value*>& inputs) {
  c10::impl::GenericList bounds(c10::OptionalType::create(c10::NumberType::get()));
  for (const c10::IValue& bound : activation.bounds) bounds.push_back(bound);
  inputs.insert(inputs.end(), {graph.insertConstant(activation.name), graph.insertConstant(bounds),
                               graph.insertConstant(activation.algorithm)});
}

// Plans for other shapes share the result, which oneDNN reorders in a call that wants another layout.
std::optional<at::Tensor> pack(const char* function, const at::Tensor& weight, Stack geometry, const c10::IValue& shape,
                               WeightStore& store) {
  return store.repacked(weight, function + call_signature(geometry), [&](const at::Tensor& source) {
    geometry.insert(geometry.begin(), source);
    geometry.push_back(shape);
    c10::Dispatcher::singleton().findSchemaOrThrow(function, "").callBoxed(geometry);
    return geometry.front().toTensor();
  });
}

// oneDNN's activations drop NaN. Clamps can exceed their input, by little.
void guard(Node& fused, Growth growth, const Activation& activation, std::optional<size_t> residual) {
  if (activation.node) require_no_nan(fused, growth, residual);
  growth.offset += activation.node ? 1 : 0;
  for (const c10::IValue& bound : activation.bounds) growth.offset += std::abs(bound.toDouble());
  set_growth(fused, growth, residual);
}

Node& finish(Node& node, const char* function, const std::vector<Value*>& inputs, std::vector<Node*> absorbed) {
  Value* fused = insert_like(node, c10::Symbol::fromQualString(function), inputs);
  name_after(*fused->node(), node);
  replace(absorbed.back()->output(), fused);
  for (Node* old : std::views::reverse(absorbed)) old->destroy();
  return *fused->node();
}

bool prepack_convolution(Node& node, const Convolution& convolution, WeightStore& store) {
  const Stack geometry{convolution.padding, convolution.stride, convolution.dilation, convolution.groups};
  const auto packed =
      pack("mkldnn::_reorder_convolution_weight", convolution.weight, geometry, sizes_of(convolution.input), store);
  if (!packed) return false;
  Graph& graph = *node.owningGraph();
  const auto residual = residual_after(node.output());
  const Growth growth = growth_of(convolution);
  Activation activation = activation_after(residual ? residual->sum->output() : node.output(), growth);
  if (residual && activation.name != "relu") activation = {};
  std::vector<Node*> absorbed{&node, residual ? residual->sum : nullptr, activation.node};
  std::erase(absorbed, nullptr);
  const torch::jit::WithInsertPoint before(absorbed.back());
  std::vector<Value*> inputs{convolution.input};
  if (residual) inputs.push_back(residual->other);
  inputs.insert(inputs.end(), {insert_tensor(graph, *packed), node.input(2)});
  for (const c10::IValue& value : geometry) inputs.push_back(graph.insertConstant(value));
  if (residual) inputs.insert(inputs.end(), {graph.insertConstant("add"), graph.insertConstant(1.0)});
  add_activation(graph, activation, inputs);
  // Beside a residual, no activation is None and not "none".
  if (residual && !activation.node) inputs.end()[-3] = graph.insertConstant(c10::IValue());
  guard(finish(node, "mkldnn::_convolution_pointwise", inputs, absorbed), growth, activation,
        residual ? std::optional<size_t>(1) : std::nullopt);
  return true;
}

bool prepack_linear(Node& node, const Layer& layer, int64_t rows, WeightStore& store) {
  const auto packed = pack("mkldnn::_reorder_linear_weight", layer.weight, {}, rows, store);
  if (!packed) return false;
  Graph& graph = *node.owningGraph();
  const Growth growth = growth_of(layer);
  const Activation activation = activation_after(node.output(), growth);
  std::vector<Node*> absorbed{&node, activation.node};
  std::erase(absorbed, nullptr);
  const torch::jit::WithInsertPoint before(absorbed.back());
  std::vector<Value*> inputs{layer.input, insert_tensor(graph, *packed), node.input(2)};
  add_activation(graph, activation, inputs);
  guard(finish(node, "mkldnn::_linear_pointwise", inputs, absorbed), growth, activation, std::nullopt);
  return true;
}

bool is_float32_on_cpu(const Layer& layer) { return layer.weight.scalar_type() == at::kFloat && layer.weight.is_cpu(); }

}  // namespace

bool prepack_for_onednn(Graph& graph, const RewriteContext& context) {
  std::vector<Node*> nodes = top_nodes(graph);
  std::erase_if(nodes, [](Node* node) { return !as_convolution(*node) && !as_linear(*node); });
  bool changed = false;
  for (Node* node : nodes) {
    const Sizes sizes = fixed_sizes(node->output());
    if (std::ranges::count(sizes, 0) > 0) continue;
    const int64_t rows = c10::multiply_integers(sizes) / sizes.back();
    if (const auto convolution = as_convolution(*node); convolution && is_float32_on_cpu(*convolution)) {
      changed = prepack_convolution(*node, *convolution, context.weights) || changed;
    } else if (const auto layer = as_linear(*node);
               layer && is_float32_on_cpu(*layer) && rows > 1 && rows * layer->weight.numel() >= least_work) {
      changed = prepack_linear(*node, *layer, rows, context.weights) || changed;
    }
  }
  return changed;
}

}  // namespace mpsrun
