#include "graph/quantize/packer.h"

#include <torch/csrc/jit/api/function_impl.h>
#include <torch/csrc/jit/runtime/graph_executor.h>

#include "base/text.h"
#include "data/tensor/dtype.h"
#include "graph/ir/dead_code.h"
#include "graph/ir/deferred_weights.h"
#include "graph/ir/hidden_aliases.h"
#include "graph/ir/operator_kinds.h"
#include "graph/ir/whole_graph.h"
#include "graph/quantize/choice.h"
#include "graph/quantize/packed_layers.h"
#include "graph/quantize/rounding.h"

namespace mpsrun {
namespace {

using torch::jit::Module;
using WeightInputs = std::set<std::pair<const Node*, size_t>>;

// Empty for anything but a large weight.
std::string weight_identity(const c10::IValue& value) {
  const bool is_weight = value.isTensor() && value.toTensor().defined() && is_large_weight(value.toTensor().detach());
  return is_weight ? identity_of_weight(value.toTensor()) : "";
}

// Each with the weight that it is.
std::multimap<std::string, const Value*> reads_of_weights(const std::vector<Program>& methods) {
  std::multimap<std::string, const Value*> reads;
  for (const Program& method : methods) {
    for (const Node* node : all_nodes(*method.graph)) {
      if (node->kind() != c10::prim::GetAttr && node->kind() != c10::prim::Constant) continue;
      reads.emplace(weight_identity(static_value(node->output(), method.self).value_or(c10::IValue())), node->output());
    }
  }
  return reads;
}

bool feeds_only(const WeightInputs& layers, const Value* value) {
  return std::ranges::all_of(value->uses(), [&](const torch::jit::Use& use) {
    return layers.contains({use.user, use.offset}) || reads_only_metadata(*use.user) ||
           (is_transposition(*use.user) && feeds_only(layers, use.user->output()));
  });
}

// As a mixture of experts' router does, which would choose other experts for a small error.
bool decides_ranks(const Value* result, int steps = 4) {
  static const OperatorNames keep_order("softmax sigmoid to add view reshape");
  return std::ranges::any_of(result->uses(), [&](const torch::jit::Use& use) {
    return use.user->kind() == c10::aten::topk ||
           (steps > 0 && keep_order.has(*use.user) && decides_ranks(use.user->output(), steps - 1));
  });
}

// Adds each packed tensor to the module once.
class LayerReplacer {
 public:
  explicit LayerReplacer(Module module) : module_(std::move(module)) {}

  void replace(Node& layer, const PackedWeight& weight) {
    Graph& graph = *layer.owningGraph();
    const torch::jit::WithInsertPoint before(&layer);
    Value* codes = insert_read(graph, weight.codes);
    Value* none = graph.insertConstant(c10::IValue());
    std::vector inputs{layer.input(0), codes, layer.kind() == c10::aten::linear ? layer.input(2) : none};
    if (layer.kind() == c10::aten::addmm) inputs = {layer.input(1), codes, layer.input(0)};
    if (is_embedding(layer)) inputs = {codes, layer.input(1), layer.input(2)};
    inputs.insert(inputs.end(), {insert_read(graph, weight.scales),
                                 weight.offsets.defined() ? insert_read(graph, weight.offsets) : none,
                                 graph.insertConstant(weight.bits)});
    const c10::Symbol kind = is_embedding(layer) ? packed_embedding_kind() : packed_linear_kind();
    layer.output()->replaceAllUsesWith(graph.insertNode(graph.create(kind, inputs))->copyMetadata(&layer)->output());
    layer.destroy();
  }

 private:
  Value* insert_read(Graph& graph, const at::Tensor& tensor) {
    std::string& name = names_[identity_of_weight(tensor)];
    if (name.empty()) {
      name = new_attribute_name(module_, "_mpsrun_packed_");
      module_.register_buffer(name, tensor);
    }
    return graph.insertGetAttr(graph.inputs()[0], name);
  }

  Module module_;
  std::map<std::string, std::string> names_;
};

void replace_method(const Module& module, const std::string& name, const std::shared_ptr<Graph>& graph) {
  const c10::FunctionSchema schema = module.get_method(name).function().getSchema();
  module.type()->unsafeRemoveMethod(name);
  torch::jit::Function* function = module._ivalue()->compilation_unit()->create_function(
      concat(module.type()->annotation_str(), ".packed.", name), graph);
  function->setSchema(schema);
  module.type()->addMethod(function);
  // It has had all the optimizing that is safe for it.
  const torch::jit::GraphOptimizerEnabledGuard unoptimized(false);
  torch::jit::toGraphFunction(*function).optimized_graph();
}

// A model that is not frozen takes all its attributes to the device.
void drop_unread(const std::set<std::string>& weights, const std::vector<Program>& methods) {
  const Module& root = methods.front().self;
  if (!root.type()->getForwardHooks().empty() || !root.type()->getForwardPreHooks().empty()) return;
  const auto reads = reads_of_weights(methods);
  for (Module module : root.modules()) {
    for (const auto& [name, value] : module.named_attributes(false)) {
      const std::string identity = weight_identity(value);
      if (weights.contains(identity) && !reads.contains(identity)) module.setattr(name, value.toTensor().new_empty(0));
    }
  }
}

}  // namespace

void Packer::adopt_stored_weights(const std::vector<WeightedLayer>& layers) {
  std::multimap<std::string, size_t> earlier;
  for (size_t i = 0; i < layers.size(); ++i) {
    const std::optional<PackedWeight>& stored = layers[i].packed;
    if (!stored) continue;
    const auto is_tied = [&](const auto& entry) {
      const PackedWeight other = layers[entry.second].packed.value_or(*stored);
      return other.bits == stored->bits && other.scales.dtype() == stored->scales.dtype() &&
             other.scales.equal(stored->scales) && other.offsets.defined() == stored->offsets.defined() &&
             (!other.offsets.defined() || other.offsets.equal(stored->offsets));
    };
    const auto [first, last] = earlier.equal_range(identity_of_weight(layers[i].stored));
    if (const auto tied = std::find_if(first, last, is_tied); tied != last) {
      by_layer_[i] = by_layer_[tied->second];
      continue;
    }
    // torchao gives each 4-bit value a whole byte.
    const std::optional<PackedWeight> smaller = stored->scales.size(1) > 1 ? in_halves_of_bytes(*stored) : std::nullopt;
    by_layer_[i] = smaller ? in_temporary_file(*smaller) : *stored;
    earlier.emplace(identity_of_weight(layers[i].stored), i);
  }
}

void Packer::quantize(const std::vector<WeightedLayer>& layers, const std::vector<Program>& methods) {
  std::map<std::string, std::vector<size_t>> readers;
  std::vector<std::string> in_order;
  WeightInputs weight_inputs;
  for (size_t i = 0; i < layers.size(); ++i) {
    if (layers[i].packed || layers[i].stored.element_size() == 1 || is_float64(layers[i].stored)) continue;
    const std::string identity = identity_of_weight(layers[i].stored);
    if (!readers.contains(identity)) in_order.push_back(identity);
    readers[identity].push_back(i);
    if (i + 1 == layers.size() || !decides_ranks(layers[i].node->output()))
      weight_inputs.emplace(layers[i].node, layers[i].weight_input);
  }
  // Any other reader would keep the floating values too.
  for (const auto& [identity, value] : reads_of_weights(methods)) {
    if (readers.contains(identity) && !feeds_only(weight_inputs, value)) std::erase(in_order, identity);
  }
  std::erase_if(in_order, [&](const std::string& identity) {
    const auto is_transposed = [&](size_t i) { return layers[i].has_outputs_in_columns; };
    return std::ranges::any_of(readers[identity], is_transposed) &&
           !std::ranges::all_of(readers[identity], is_transposed);
  });

  std::vector<FloatingWeight> candidates;
  for (const std::string& identity : in_order) {
    const WeightedLayer& first = layers[readers[identity].front()];
    candidates.push_back({first.has_outputs_in_columns ? first.stored.t() : first.stored, is_embedding(*first.node),
                          readers[identity].back() + 1 == layers.size()});
  }
  std::map<std::string, std::vector<std::string>> paths;
  for (const auto& [path, value] : methods.front().self.named_attributes())
    paths[weight_identity(value)].push_back(path);
  const std::vector<std::optional<PackedWeight>> packed = quantize_weights(candidates, bits_);
  for (size_t i = 0; i < packed.size(); ++i) {
    const std::optional<PackedWeight>& weight = packed[i];
    if (!weight) continue;
    const std::vector<size_t>& own = readers[in_order[i]];
    for (const size_t layer : own) by_layer_[layer] = weight;
    quantized_.push_back(
        {paths[in_order[i]], layers[own.front()].has_outputs_in_columns, candidates[i].matrix.nbytes(), *weight});
  }
}

void Packer::pack(const Module& module, const std::vector<std::string>& names) {
  if (bits_ == 0 && std::ranges::none_of(tensors_in(module._ivalue()), may_be_codes)) return;
  std::vector<Program> methods;
  methods.reserve(names.size());
  for (const std::string& name : names) methods.push_back({graph_without_hooks(module, name), module});
  const std::optional<WeightChanges> changes = find_weight_changes(methods);
  if (!changes) return;
  std::vector<WeightedLayer> layers;
  for (const Program& method : methods)
    std::ranges::copy(find_weighted_layers(method, *changes), std::back_inserter(layers));
  // A write that libtorch misses could be to a scale.
  if (std::ranges::any_of(methods, [](const Program& method) { return find_hidden_write(*method.graph) != nullptr; }))
    std::erase_if(layers, [](const WeightedLayer& layer) { return layer.packed.has_value(); });

  const at::NoGradGuard no_grad;
  if (by_layer_.empty()) {
    by_layer_.resize(layers.size());
    adopt_stored_weights(layers);
    if (bits_ > 0) quantize(layers, methods);
  }
  LayerReplacer replacer(module);
  std::set<std::string> replaced;
  for (size_t i = 0; i < layers.size(); ++i) {
    const std::optional<PackedWeight>& weight = by_layer_.at(i);
    if (!weight) continue;
    replacer.replace(*layers[i].node, *weight);
    replaced.insert(identity_of_weight(layers[i].stored));
  }
  if (replaced.empty()) return;
  for (size_t i = 0; i < methods.size(); ++i) {
    remove_dead_code(methods[i].graph);
    replace_method(module, names[i], methods[i].graph);
  }
  drop_unread(replaced, methods);
}

}  // namespace mpsrun
