#include "graph/plan/rewriting.h"

#include <torch/csrc/jit/ir/constants.h>

#include <numeric>

namespace mpsrun {
namespace {

c10::Symbol name_attribute() { return c10::Symbol::attr("mpsrun_name"); }

std::optional<Layer> as_layer(Node& node) {
  const auto weight = constant_tensor(node.input(1));
  const auto bias = constant_tensor(node.input(2));
  if (!weight || !weight->has_storage() || (!bias && !node.input(2)->mustBeNone())) return std::nullopt;
  return Layer{node.inputs()[0], *weight, bias};
}

// Empty for padding by name.
Sizes pair_of(const Node& node, const std::string& name) {
  const auto value = torch::jit::toIValue(named_input(node, name));
  if (!value || !value->isIntList() || value->toIntVector().empty()) return {};
  return {value->toIntVector().front(), value->toIntVector().back()};
}

}  // namespace

std::optional<Sizes> sizes_of(const Value* value) {
  const auto type = value->type()->cast<c10::TensorType>();
  return type ? type->sizes().concrete_sizes() : std::nullopt;
}

Sizes fixed_sizes(const Value* value) {
  const std::optional<Sizes> sizes = sizes_of(value);
  if (!sizes) throw std::logic_error("a rewrite took a tensor without fixed sizes");
  return *sizes;
}

std::optional<c10::ScalarType> dtype_of(const Value* value) {
  const auto type = value->type()->cast<c10::TensorType>();
  return type ? type->scalarType() : std::nullopt;
}

bool is_plain(const Node* node, c10::Symbol kind) {
  return node != nullptr && node->kind() == kind && node->outputs().size() == 1 && sizes_of(node->output()) &&
         sizes_of(node->input(0));
}

std::optional<double> number_of(const Value* value) {
  c10::IValue number = torch::jit::toIValue(value).value_or(c10::IValue());
  if (number.isTensor() && sizes_of(value) == Sizes()) number = number.toTensor().item();
  return number.isInt() || number.isDouble() ? std::optional(number.toScalar().toDouble()) : std::nullopt;
}

bool is_unscaled(const Node* node, c10::Symbol kind) {
  return is_plain(node, kind) && node->inputs().size() == 3 && number_of(node->input(2)) == 1;
}

std::optional<Sizes> permutation_of(const Node* node) {
  const bool permutes = is_plain(node, c10::aten::permute);
  const bool swaps_last_two = is_plain(node, c10::aten::mT);
  if (!permutes && !swaps_last_two && !is_plain(node, c10::aten::transpose)) return std::nullopt;
  Sizes order(fixed_sizes(node->output()).size());
  const int64_t rank = std::ssize(order);
  const auto dimension = [&](int64_t index) { return (index + rank) % rank; };
  std::iota(order.begin(), order.end(), 0);
  if (rank == 0) return order;
  if (permutes) {
    std::ranges::transform(torch::jit::toIValue(node->input(1)).value_or(order).toIntVector(), order.begin(),
                           dimension);
  } else if (swaps_last_two) {
    std::swap(order[dimension(-2)], order[dimension(-1)]);
  } else {
    std::swap(order[dimension(torch::jit::constant_as<int64_t>(node->input(1)).value_or(0))],
              order[dimension(torch::jit::constant_as<int64_t>(node->input(2)).value_or(0))]);
  }
  return order;
}

Node* sole_reader(const Value* value) {
  if (value->uses().size() != 1) return nullptr;
  Node* reader = value->uses().front().user;
  return reader->owningBlock() == value->node()->owningBlock() ? reader : nullptr;
}

std::vector<Node*> top_nodes(Graph& graph) { return {graph.nodes().begin(), graph.nodes().end()}; }

Value* insert_tensor(Graph& graph, const at::Tensor& tensor) {
  Node* constant = graph.insertNode(graph.create(c10::prim::Constant));
  constant->t_(c10::attr::value, tensor);
  return constant->output()->setType(tensor.has_storage() ? c10::TensorType::create(tensor) : c10::TensorType::get());
}

Value* insert_like(Node& like, c10::Symbol kind, at::ArrayRef<Value*> inputs) {
  Graph& graph = *like.owningGraph();
  return graph.insertNode(graph.create(kind, inputs))->copyMetadata(&like)->output();
}

void replace(Value* old, Value* with) { old->replaceAllUsesWith(with->setType(old->type())); }

std::optional<Layer> as_linear(Node& node) {
  auto layer = is_plain(&node, c10::aten::linear) ? as_layer(node) : std::nullopt;
  return layer && layer->weight.dim() == 2 && (!layer->bias || layer->bias->sizes() == layer->weight.size(0))
             ? layer
             : std::nullopt;
}

std::optional<Convolution> as_convolution(Node& node) {
  if (!is_plain(&node, c10::aten::conv2d) && !is_plain(&node, c10::aten::_convolution) &&
      !is_plain(&node, c10::aten::convolution))
    return std::nullopt;
  const auto layer = as_layer(node);
  const Value* transposed = named_input(node, "transposed");
  if (!layer || fixed_sizes(node.output()).size() != 4 || layer->weight.dim() != 4 ||
      (transposed && torch::jit::constant_as<bool>(transposed) != false)) {
    return std::nullopt;
  }
  const Convolution convolution{*layer, pair_of(node, "stride"), pair_of(node, "padding"), pair_of(node, "dilation"),
                                torch::jit::constant_as<int64_t>(named_input(node, "groups")).value_or(1)};
  return convolution.padding.empty() ? std::nullopt : std::optional(convolution);
}

std::optional<Residual> residual_after(Value* value) {
  Node* sum = sole_reader(value);
  if (!is_unscaled(sum, c10::aten::add)) return std::nullopt;
  Value* other = sum->input(sum->input(0) == value ? 1 : 0);
  if (sizes_of(other) != sizes_of(value) || dtype_of(other) != dtype_of(value)) return std::nullopt;
  return Residual{sum, other};
}

void name_after(Node& fused, const Node& main) { fused.s_(name_attribute(), op_name(main)); }

std::string profiled_name(const Node& node) {
  return node.hasAttribute(name_attribute()) ? node.s(name_attribute()) : op_name(node);
}

}  // namespace mpsrun
