#include "graph/adapt/fix/fixed_module.h"

#include <ATen/ops/empty.h>
#include <torch/csrc/jit/ir/constants.h>

#include <regex>

#include "base/text.h"
#include "data/tensor/nested.h"
#include "data/tensor/storage.h"
#include "graph/ir/dead_code.h"
#include "graph/ir/deferred_weights.h"
#include "graph/ir/negative_zero.h"
#include "graph/quantize/packed_layers.h"

namespace mpsrun {
namespace {

using torch::jit::Module;
using torch::jit::WithInsertPoint;

// The path of the attribute of a module that the node reads or writes; otherwise empty.
std::string module_attribute(const Node& node) {
  if (node.kind() != c10::prim::GetAttr && node.kind() != c10::prim::SetAttr) return {};
  const Value* owner = node.input(0);
  if (!owner->type()->is_module() || (node.kind() == c10::prim::GetAttr && node.output()->type()->is_module()))
    return {};
  const std::string path = attribute_path(owner);
  return (path.empty() ? "" : path + '.') + node.s(c10::attr::name);
}

// `self.total += x` stores what the attribute already is.
bool stores_itself(const Node& node) {
  if (node.kind() != c10::prim::SetAttr) return false;
  const Value* value = node.input(1);
  while (const auto target =
             is_operator(*value->node()) ? written_input(*value->node(), value->offset()) : std::nullopt)
    value = value->node()->input(*target);
  return !module_attribute(node).empty() && attribute_path(value) == module_attribute(node);
}

// Freezing folds `torch.zeros(3)` into one constant, which another method or the caller could then change for good.
void copy_escaping_constants(const PlacedProgram& placement, const WeightNames& names) {
  Graph& graph = *placement.program.graph;
  for (Node* node : all_nodes(graph)) {
    const auto constant = constant_tensor(*node);
    if (!constant) continue;
    const auto upload = placement.uploads.find(node->output());
    if (upload != placement.uploads.end() && names.contains(storage_of(upload->second))) continue;
    for (const torch::jit::Use& use : torch::jit::use_list(node->output()->uses())) {
      if (!is_stored(use)) continue;
      const WithInsertPoint before(use.user);
      use.user->replaceInput(use.offset, graph.insert(c10::aten::clone, {node->output()}));
    }
  }
}

class Builder {
 public:
  Builder(const Module& state, const Device& device, const WeightNames& names)
      : state_(state),
        device_(device),
        names_(names),
        module_(c10::QualifiedName("__torch__.mpsrun." + split(state.type()->annotation_str(), '.').back()),
                state._ivalue()->compilation_unit(), true) {
    module_.register_attribute("training", c10::BoolType::get(), false);
    // What callers may read, such as labels or a sample rate, keeps its name.
    for (const auto& [name, value] : state.named_attributes(false)) {
      const c10::TypePtr type = state.type()->getAttribute(name);
      if (!module_.hasattr(name) && !type->is_module() && !can_hold_tensors(type)) attribute(name, type, value, false);
    }
    anchor_ = add("device_anchor", c10::TensorType::get(), at::empty({0}), true);
  }

  // Learns which tensors share a storage and which attributes are assigned, before any method is added.
  void collect_weights(const PlacedProgram& placement) {
    for (const Node* node : all_nodes(*placement.program.graph)) {
      if (node->kind() == c10::prim::SetAttr && !module_attribute(*node).empty() && !stores_itself(*node))
        assigned_.insert(module_attribute(*node));
      if (const auto weight = movable_weight(*node, placement))
        views_[storage_of(*weight)].insert(weight->unsafeGetTensorImpl());
    }
  }

  void add_method(const PlacedMethod& method) {
    const std::shared_ptr<Graph> graph = method.placement.program.graph;
    copy_escaping_constants(method.placement, names_);
    // All is looked up first, since rewriting breaks the chains of attribute reads.
    std::vector<std::function<void()>> edits;
    for (Node* node : all_nodes(*graph)) {
      if (auto edit = plan_edit(*node, method.placement)) edits.push_back(std::move(edit));
    }
    for (const auto& edit : edits) edit();
    spell_out_packed_layers(*graph);
    remove_dead_code(graph);
    graph->inputs()[0]->setType(module_.type());

    std::vector<c10::Argument> arguments = method.schema.arguments();
    arguments[0] = arguments[0].cloneWithType(module_.type());
    for (size_t i = 0; i < arguments.size(); ++i) graph->inputs()[i]->setDebugName(arguments[i].name());
    // A forward hook may have changed the result's type.
    const c10::TypePtr result = c10::unshapedType(graph->outputs()[0]->type());
    const c10::TypePtr declared = method.schema.returns()[0].type();
    const c10::Argument returned("", result->isSubtypeOf(*declared) ? declared : result);
    torch::jit::Function* function = module_._ivalue()->compilation_unit()->create_function(
        concat(module_.type()->annotation_str(), '.', method.schema.name()), graph);
    function->setSchema(method.schema.cloneWithArguments(arguments).cloneWithReturns({returned}));
    module_.type()->addMethod(function);
  }

  const Module& module() const { return module_; }

 private:
  // The same tensor each time, since weights are told apart by their storage.
  at::Tensor with_values(const at::Tensor& weight) {
    if (!is_deferred(weight)) return weight;
    at::Tensor& values = computed_weights_[identity_of_weight(weight)];
    if (!values.defined()) values = materialized(weight);
    return values;
  }

  std::optional<at::Tensor> movable_weight(const Node& node, const PlacedProgram& placement) {
    if (node.outputs().size() != 1 || !is_tensor(node.output())) return std::nullopt;
    if (node.kind() == c10::prim::Constant) {
      const auto upload = placement.uploads.find(node.output());
      return upload == placement.uploads.end() ? std::nullopt : std::optional(with_values(upload->second));
    }
    const auto value = module_attribute(node).empty() ? std::nullopt : static_value(node.output(), state_);
    return value && value->toTensor().defined() && device_.holds(value->toTensor()) ? std::optional(value->toTensor())
                                                                                    : std::nullopt;
  }

  std::function<void()> plan_edit(Node& node, const PlacedProgram& placement) {
    Graph& graph = *node.owningGraph();
    const auto replace_with = [&node](const std::function<Value*()>& make) {
      return [&node, make] {
        const WithInsertPoint before(&node);
        node.output()->replaceAllUsesWith(make());
        node.destroy();
      };
    };
    const std::string path = module_attribute(node);
    if (!assigned_.contains(path) && stores_itself(node)) return [&node] { node.destroy(); };
    if (const auto weight = assigned_.contains(path) ? std::nullopt : movable_weight(node, placement)) {
      return replace_with([this, &graph, tensor = *weight, path] { return read_weight(graph, tensor, path); });
    }
    if (!path.empty()) {
      const std::string& name = node.s(c10::attr::name);
      const c10::IValue owner = static_value(node.input(0), state_).value_or(c10::IValue());
      const std::string flat =
          attribute(path, owner.toObjectRef().type()->getAttribute(name), owner.toObjectRef().getAttr(name), true);
      return [&node, &graph, flat] { node.s_(c10::attr::name, flat)->replaceInput(0, graph.inputs()[0]); };
    }
    const auto constant = node.kind() == c10::prim::Constant ? torch::jit::toIValue(node.output()) : std::nullopt;
    if (constant && constant->isDevice() && constant->toDevice() == device_.handle()) {
      return replace_with([this, &graph] { return graph.insert(c10::prim::device, {read(graph, anchor_)}); });
    }
    // Objects, such as packed quantized weights, can only be saved as attributes. A load would merge -0.0 with 0.0.
    if (constant && (constant->isObject() || holds_negative_zero(&node))) {
      const std::string name =
          add(constant->isObject() ? "object" : "constant", node.output()->type(), *constant, false);
      return replace_with([this, &graph, name] { return read(graph, name); });
    }
    return nullptr;
  }

  Value* read(Graph& graph, const std::string& name) const {
    Node* node = graph.insertNode(graph.create(c10::prim::GetAttr, {graph.inputs()[0]}));
    return node->s_(c10::attr::name, name)->output()->setType(module_.type()->getAttribute(name));
  }

  Value* read_weight(Graph& graph, const at::Tensor& weight, const std::string& path) {
    const void* storage = storage_of(weight);
    const bool shared = views_.at(storage).size() > 1;
    std::string& name = buffers_[{shared ? storage : weight.unsafeGetTensorImpl(), weight.scalar_type()}];
    if (name.empty()) {
      const std::string known = names_.contains(storage) ? names_.at(storage) : "weight";
      name = add(path.empty() ? known : path, c10::TensorType::get(), shared ? whole_storage(weight) : weight, true);
    }
    Value* buffer = read(graph, name);
    return shared ? graph.insert(c10::aten::as_strided,
                                 {buffer, weight.sizes(), weight.strides(), weight.storage_offset()})
                  : buffer;
  }

  std::string attribute(const std::string& path, const c10::TypePtr& type, const c10::IValue& value, bool may_move) {
    std::string& name = attributes_[path];
    const bool moves = may_move && type->kind() == c10::TypeKind::TensorType && device_.holds(value.toTensor());
    if (name.empty()) name = path == "training" ? path : add(path, type, value, moves);
    return name;
  }

  std::string add(const std::string& wanted, const c10::TypePtr& type, const c10::IValue& value, bool moves) {
    const std::string plain =
        std::regex_replace(std::regex_replace(wanted, std::regex(R"(\W)"), "_"), std::regex("^(?=[0-9])"), "_");
    std::string name = plain;
    for (size_t copy = 2; module_.hasattr(name); ++copy) name = concat(plain, '_', copy);
    const bool is_parameter = moves && value.toTensor().requires_grad();
    module_.register_attribute(name, c10::unshapedType(type), value, is_parameter, moves && !is_parameter);
    return name;
  }

  Module state_;
  const Device& device_;
  const WeightNames& names_;
  Module module_;
  std::string anchor_;
  std::set<std::string> assigned_;
  std::map<std::string, at::Tensor> computed_weights_;
  std::map<const void*, std::set<const void*>> views_;
  std::map<std::pair<const void*, c10::ScalarType>, std::string> buffers_;
  std::map<std::string, std::string> attributes_;
};

}  // namespace

std::set<std::string> roaming_attributes(const std::vector<Program>& methods) {
  std::set<std::string> names;
  for (const Program& method : methods) {
    for (const Node* node : all_nodes(*method.graph)) {
      const bool is_container = node->kind() == c10::prim::GetAttr && !is_tensor(node->output());
      if (!module_attribute(*node).empty() && (is_container || node->kind() == c10::prim::SetAttr))
        names.insert(node->s(c10::attr::name));
    }
  }
  return names;
}

WeightNames weight_names(const Module& module) {
  WeightNames names;
  visit_leaves(module._ivalue(), "", [&](const std::string& name, const c10::IValue& leaf) {
    if (leaf.isTensor() && leaf.toTensor().defined()) names.emplace(storage_of(leaf.toTensor()), name);
  });
  return names;
}

Module export_fixed_module(const std::vector<PlacedMethod>& methods, const Module& state, const Device& device,
                           const WeightNames& names) {
  Builder builder(state, device, names);
  for (const PlacedMethod& method : methods) builder.collect_weights(method.placement);
  for (const PlacedMethod& method : methods) builder.add_method(method);
  return builder.module();
}

}  // namespace mpsrun
