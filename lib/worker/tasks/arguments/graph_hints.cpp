#include "tasks/arguments/graph_hints.h"

#include <ATen/ops/empty.h>

#include <deque>
#include <ranges>
#include <set>

#include "base/text.h"
#include "data/inputs/bind.h"
#include "data/tensor/schema.h"
#include "graph/ir/operator_kinds.h"
#include "graph/ir/source_lines.h"
#include "graph/quantize/packed_layers.h"

namespace mpsrun {
namespace {

using Shapes = std::vector<std::vector<int64_t>>;
using Names = std::set<std::string>;

constexpr int64_t assumed_length = 16;

// What is still true of the input at some value downstream of it.
struct Trail {
  const Value* value = nullptr;
  std::string name;
  bool same_shape = true;
  bool same_count = true;
  bool same_values = true;
  bool same_dtype = true;
  std::vector<int64_t> order{};  // After a permutation, the input's dimension for each one here.
};

std::string short_name(const Node& node) { return node.kind().toUnqualString(); }

class Walk {
 public:
  explicit Walk(const torch::jit::Module& module) : module_(module) {}

  void start(const Value* value, const std::string& name) { queue_.push_back({value, name}); }

  TensorHints finish() {
    std::set<std::pair<const Value*, std::string>> seen;
    for (; !queue_.empty(); queue_.pop_front()) {
      const Trail trail = queue_.front();
      if (!seen.emplace(trail.value, trail.name).second) continue;
      if (is_tensor(trail.value)) hints_.try_emplace(trail.name);
      for (const torch::jit::Use& use : trail.value->uses()) {
        if (is_operator(*use.user) && is_tensor(trail.value)) {
          meet_weights(trail, use);
          pass_operator(trail, use);
        } else {
          pass_plumbing(trail, use);
        }
      }
    }
    return hints_;
  }

 private:
  void go(Trail trail, const Value* next, const std::string& key = {}) {
    trail.value = next;
    if (!key.empty()) trail.name += '.' + key;
    queue_.push_back(trail);
  }

  void pass_plumbing(const Trail& trail, const torch::jit::Use& use) {
    const Node& node = *use.user;
    const c10::Symbol kind = node.kind();
    if (kind == c10::prim::unchecked_cast || kind == c10::prim::unchecked_unwrap_optional) {
      go(trail, node.output());
    } else if (kind == c10::prim::TupleUnpack || kind == c10::prim::ListUnpack) {
      for (const Value* item : node.outputs()) go(trail, item, key_of(trail, static_cast<int64_t>(item->offset())));
    } else if ((kind == c10::prim::TupleIndex || kind == c10::aten::__getitem__) && use.offset == 0) {
      if (const auto key = static_value(node.input(1), module_)) go(trail, node.output(), key_of(trail, *key));
    } else if (kind == c10::prim::Return) {
      const Node* owner = node.owningBlock()->owningNode();
      if (owner && owner->kind() == c10::prim::If) go(trail, owner->output(use.offset));
    } else if (kind == c10::prim::ListConstruct && is_tensor(trail.value)) {
      for (const torch::jit::Use& outer : node.output()->uses()) {
        if (is_operator(*outer.user) && named_input(*outer.user, "hx") == node.output()) meet_weights(trail, outer);
      }
    }
  }

  static std::string key_of(const Trail& trail, const c10::IValue& key) {
    const auto tuple = trail.value->type()->cast<c10::TupleType>();
    if (!tuple || !tuple->schema() || key.toInt() < 0) return concat(key);
    return tuple->schema()->arguments().at(static_cast<size_t>(key.toInt())).name();
  }

  void pass_operator(Trail trail, const torch::jit::Use& use) {
    static const Names identities{"contiguous", "clone", "detach", "dropout", "alias", "cpu", "requires_grad_"};
    static const Names casts{"to", "type_as", "_cast_Float", "_cast_Double", "_cast_Half", "_cast_Long"};
    static const Names reshapes{"view", "reshape", "flatten", "squeeze", "unsqueeze"};
    static const Names selections{"slice", "select", "transpose", "permute", "t", "expand", "index", "narrow"};
    static const Names keeps_shape{"batch_norm", "instance_norm",       "pad",       "softmax", "gelu", "leaky_relu",
                                   "elu",        "quantize_per_tensor", "dequantize"};
    const Node& node = *use.user;
    const std::string op = short_name(node);
    if (node.outputs().size() != 1 || !is_tensor(node.output())) return;
    if (use.offset != 0 && !is_pointwise(node)) return;
    if (is_pointwise(node) && !identities.contains(op)) {
      trail.same_values = trail.same_dtype = false;
    } else if (keeps_shape.contains(op)) {
      trail.same_values = false;
    } else if (casts.contains(op)) {
      trail.same_dtype = false;
    } else if (const auto order = op == "permute" ? order_after(trail, node) : std::nullopt) {
      trail.order = *order;
    } else if (reshapes.contains(op) || selections.contains(op)) {
      trail.same_shape = false;
      trail.same_count = trail.same_count && reshapes.contains(op);
    } else if (!identities.contains(op)) {
      return;
    }
    go(trail, node.output());
  }

  std::optional<std::vector<int64_t>> order_after(const Trail& trail, const Node& permute) const {
    std::vector<int64_t> order;
    if (const auto dims = static_value(permute.input(1), module_)) {
      order = dims->toIntVector();
    } else if (permute.input(1)->node()->kind() == c10::prim::ListConstruct) {
      for (const Value* dim : permute.input(1)->node()->inputs())
        order.push_back(static_value(dim, module_).value_or(INT32_MAX).toInt());
    }
    const auto rank = std::ssize(order);
    if (rank == 0 || (!trail.order.empty() && std::ssize(trail.order) != rank)) return std::nullopt;
    for (int64_t& dim : order) {
      if (dim < -rank || dim >= rank) return std::nullopt;
      dim = (dim + rank) % rank;
      if (!trail.order.empty()) dim = trail.order[dim];
    }
    return order;
  }

  // A quantized layer keeps its weight in a packed object. Its input is float32 before it is quantized.
  void meet_quantized(const Trail& trail, const Node& node) {
    const auto packed = node.inputs().size() > 1 ? static_value(node.input(1), module_) : std::nullopt;
    if (!packed || !packed->isObject()) return;
    const torch::jit::Object layer(packed->toObject());
    if (!layer.find_method("unpack")) return;
    const at::Tensor weight = layer.get_method("unpack")({}).toTupleRef().elements()[0].toTensor();
    const at::Tensor like_weight = at::empty({}).expand(weight.sizes());
    if (weight.dim() == 2) {
      meet_linear(trail, node, like_weight, weight.size(1));
    } else if (layer.find_method("groups") && !contains(short_name(node), "transpose")) {
      // A 1-D convolution is packed as a 2-D one.
      meet_convolution(trail, node, contains(short_name(node), "1d") ? like_weight.flatten(2) : like_weight,
                       weight.size(1) * layer.get_method("groups")({}).toInt());
    }
  }

  std::optional<at::Tensor> weight_at(const Value* value) const {
    if (value == nullptr) return std::nullopt;
    const Node* node = value->node();
    if (node->kind() == c10::prim::ListConstruct && !node->inputs().empty()) return weight_at(node->input(0));
    if (node->kind() == c10::aten::t) {
      const auto weight = weight_at(node->input());
      return weight ? std::optional(weight->t()) : std::nullopt;
    }
    auto known = static_value(value, module_);
    if (known && known->isList() && !known->toListRef().empty()) known = c10::IValue(known->toListRef()[0]);
    return known && known->isTensor() ? std::optional(known->toTensor()) : std::nullopt;
  }

  int64_t setting(const Node& node, const std::string& name, int64_t otherwise) const {
    const Value* input = named_input(node, name);
    const auto value = input ? static_value(input, module_) : std::nullopt;
    if (value && value->isBool()) return value->toBool() ? 1 : 0;
    return value && value->isInt() ? value->toInt() : otherwise;
  }

  void meet_weights(const Trail& trail, const torch::jit::Use& use) {
    static const Names recurrent{"lstm", "gru", "rnn_tanh", "rnn_relu"};
    const Node& node = *use.user;
    const std::string op = short_name(node);
    const std::string& role = node.schema().arguments()[use.offset].name();
    if ((op.starts_with("embedding") || is_embedding(node)) && role == "indices") {
      if (const auto table = weight_at(node.input(0))) meet_embedding(trail, node, *table);
    } else if (recurrent.contains(op)) {
      if (const auto weight = weight_at(named_input(node, "params"))) meet_recurrent(trail, node, *weight, role);
    } else if (op.ends_with("_cell") && use.offset < 2) {
      const auto weight = weight_at(named_input(node, role == "hx" ? "w_hh" : "w_ih"));
      if (weight) record(trail, node, *weight, {{1, weight->size(1)}}, "");
    } else if (use.offset == 0 && op_name(node).starts_with("quantized::")) {
      meet_quantized(trail, node);
    } else if (const auto packed = use.offset == 0 ? packed_weight_of(node, &module_) : std::nullopt) {
      meet_linear(trail, node, packed->scales, packed->columns());
    } else if (use.offset == 0 && named_input(node, "weight")) {
      meet_layer(trail, node);
    } else {
      meet_product(trail, node, use.offset);
    }
  }

  void meet_layer(const Trail& trail, const Node& node) {
    const std::string op = short_name(node);
    const auto weight = weight_at(named_input(node, "weight"));
    if (!weight) return;
    if (op == "linear" || (op == "layer_norm" && weight->dim() == 1))
      meet_linear(trail, node, *weight, weight->size(-1));
    if (!contains(op, "conv") || weight->dim() < 3) return;
    const bool transposed = contains(op, "transpose") || setting(node, "transposed", 0) != 0;
    meet_convolution(trail, node, *weight, transposed ? weight->size(0) : weight->size(1) * setting(node, "groups", 1));
  }

  void meet_product(const Trail& trail, const Node& node, size_t position) {
    static const Names products{"matmul", "mm", "mv", "addmm"};
    const size_t left = short_name(node) == "addmm" ? 1 : 0;
    if (!products.contains(short_name(node)) || position < left || position > left + 1) return;
    const auto weight = weight_at(node.input(position == left ? left + 1 : left));
    if (!weight || weight->dim() != 2) return;
    if (position == left) {
      meet_linear(trail, node, *weight, weight->size(0));
    } else {
      record(trail, node, *weight, {{weight->size(1)}, {weight->size(1), 1}}, "");
    }
  }

  void meet_embedding(const Trail& trail, const Node& node, const at::Tensor& table) {
    if (!trail.same_values) return;
    TensorHint& hint = hints_[trail.name];
    hint.embedding_rows = std::min(hint.embedding_rows.value_or(INT64_MAX), table.size(0));
    hint.dtype = at::kLong;
    if (trail.same_dtype) hint.required = {at::kLong, op_name(node), where_of(node)};
    if (hint.shapes.empty()) {
      hint.shapes = {{1, assumed_length}, {1}};
      hint.shape_reason = "it indexes an embedding; the length is assumed";
    }
  }

  void meet_linear(Trail trail, const Node& node, const at::Tensor& weight, int64_t features) {
    trail.same_shape = trail.same_count;
    record(trail, node, weight, {{1, features}, {1, assumed_length, features}, {features}}, "");
  }

  void meet_recurrent(const Trail& trail, const Node& node, const at::Tensor& weight, const std::string& role) {
    if (role == "hx") {
      const int64_t gates = std::map<std::string, int64_t>{{"lstm", 4}, {"gru", 3}}[short_name(node)];
      const int64_t layers = setting(node, "num_layers", 1) * (1 + setting(node, "bidirectional", 0));
      record(trail, node, weight, {{layers, 1, weight.size(0) / std::max<int64_t>(gates, 1)}}, "");
      return;
    }
    const bool batch_first = setting(node, "batch_first", 0) != 0;
    const Shapes shapes{{batch_first ? 1 : assumed_length, batch_first ? assumed_length : 1, weight.size(1)}};
    record(trail, node, weight, shapes, "; the length is assumed");
    if (!trail.same_shape) meet_linear(trail, node, weight, weight.size(1));
  }

  void meet_convolution(const Trail& trail, const Node& node, const at::Tensor& weight, int64_t channels) {
    std::vector<int64_t> sizes{32};
    if (weight.dim() == 3) sizes = {channels == 1 ? 16000 : 128};
    if (weight.dim() == 4 && channels <= 4) sizes = {224, 32, 28, 64, 8, 128, 256, 299, 384};
    Shapes shapes;
    for (const int64_t size : sizes) {
      shapes.push_back({1, channels});
      shapes.back().resize(static_cast<size_t>(weight.dim()), size);
    }
    record(trail, node, weight, shapes, "; sizes after the channels are assumed");
  }

  void record(const Trail& trail, const Node& node, const at::Tensor& weight, const Shapes& shapes,
              const std::string& caveat) {
    TensorHint& hint = hints_[trail.name];
    if (!hint.dtype) hint.dtype = weight.scalar_type();
    if (!hint.required && trail.same_dtype) hint.required = {weight.scalar_type(), op_name(node), where_of(node)};
    if (!hint.shapes.empty() || !trail.same_shape) return;
    for (const std::vector<int64_t>& shape : shapes) {
      if (!trail.order.empty() && trail.order.size() != shape.size()) continue;
      std::vector<int64_t>& own = hint.shapes.emplace_back(shape);
      for (size_t dim = 0; dim < trail.order.size(); ++dim) own[trail.order[dim]] = shape[dim];
    }
    hint.shape_reason = concat("it fits the weights of ", op_name(node), caveat);
  }

  const torch::jit::Module& module_;
  std::deque<Trail> queue_;
  TensorHints hints_;
};

// A classifier ends in a linear layer or a pool, and a model that makes images or masks in a convolution.
bool is_classifier(Graph& graph) {
  const std::vector<Node*> nodes = all_nodes(graph);
  const auto is_convolution = [](const Node* node) { return contains(op_name(*node), "conv"); };
  for (const Node* node : std::views::reverse(nodes)) {
    const std::string op = op_name(*node);
    if (is_convolution(node) || contains(op, "upsample") || contains(op, "pixel_shuffle")) break;
    if (op == "aten::linear" || op == "aten::addmm" || op == "aten::adaptive_avg_pool2d" ||
        op.starts_with("quantized::linear") || op == "mpsrun::packed_linear")
      return std::ranges::any_of(nodes, is_convolution);
  }
  return false;
}

}  // namespace

bool looks_like_detr(const torch::jit::Module& module, Graph& graph) {
  const std::vector<Node*> nodes = all_nodes(graph);
  const auto has = [&](const char* name) {
    return std::ranges::any_of(nodes, [&](const Node* node) { return contains(op_name(*node), name); });
  };
  const auto makes_boxes = [&](const Node* node) {
    const Node* layer = node->kind() == c10::aten::sigmoid ? node->input(0)->node() : nullptr;
    const auto weight =
        layer && layer->kind() == c10::aten::linear ? static_value(layer->input(1), module) : std::nullopt;
    return weight && weight->isTensor() && weight->toTensor().dim() == 2 && weight->toTensor().size(0) == 4;
  };
  return std::ranges::any_of(nodes, makes_boxes) && has("conv") && (has("softmax") || has("attention"));
}

TensorHints hints_from_graph(const torch::jit::Module& module, Graph& graph, const c10::FunctionSchema& schema) {
  Walk walk(module);
  for (size_t i = 1; i < graph.inputs().size(); ++i) walk.start(graph.inputs()[i], schema.arguments()[i].name());
  TensorHints hints = walk.finish();
  const bool classifier = is_classifier(graph);
  for (const c10::Argument& parameter : parameters_of(schema)) {
    if (parameter.type()->kind() == c10::TypeKind::TensorType) hints[parameter.name()].feeds_classifier = classifier;
  }
  return hints;
}

}  // namespace mpsrun
