#include "graph/ir/weights.h"

#include <map>
#include <set>

#include "data/tensor/nested.h"

namespace mpsrun {
namespace {

const Node* first_operator_using(const Value* value) {
  for (const torch::jit::Use& use : value->uses()) {
    if (is_operator(*use.user)) return use.user;
    for (const Value* next : use.user->outputs()) {
      if (const Node* found = use.user->blocks().empty() ? first_operator_using(next) : nullptr) return found;
    }
  }
  return nullptr;
}

class Collector {
 public:
  // A list such as an LSTM's _flat_weights holds parameters, and Module::to moves them in place.
  explicit Collector(const torch::jit::Module& module) : module_(module) {
    for (const at::Tensor& tensor : module.parameters()) kinds_[tensor.unsafeGetTensorImpl()] = Weight::Kind::Parameter;
    for (const at::Tensor& tensor : module.buffers()) kinds_[tensor.unsafeGetTensorImpl()] = Weight::Kind::Buffer;
  }

  void add_used_by(Graph& graph) {
    for (const Node* node : all_nodes(graph)) {
      if (node->kind() != c10::prim::Constant && node->kind() != c10::prim::GetAttr) continue;
      const auto value =
          can_hold_tensors(node->output()->type()) ? static_value(node->output(), module_) : std::nullopt;
      if (!value || value->isModule()) continue;
      add(*value, node->output());
    }
  }

  // `read` is null for what the graph does not use.
  void add(const c10::IValue& value, const Value* read) {
    const bool constant = read && read->node()->kind() == c10::prim::Constant;
    const Node* reader = read ? first_operator_using(read) : nullptr;
    if (read && !reader) reader = read->node();
    visit_leaves(value, read ? attribute_path(read) : "", [&](const std::string& name, const c10::IValue& leaf) {
      if (!leaf.isTensor()) return;
      const at::Tensor& tensor = leaf.toTensor();
      const void* identity = tensor.unsafeGetTensorImpl();
      if (!tensor.defined() || (constant && tensor.dim() == 0) || !seen_.insert(identity).second) return;
      const Weight::Kind kind =
          kinds_.emplace(identity, constant ? Weight::Kind::Constant : Weight::Kind::Attribute).first->second;
      weights.push_back({constant ? "" : name, kind, tensor.scalar_type(), tensor.numel(), read, reader});
    });
  }

  std::vector<Weight> weights;

 private:
  const torch::jit::Module& module_;
  std::map<const void*, Weight::Kind> kinds_;
  std::set<const void*> seen_;
};

}  // namespace

std::vector<Weight> weights_of(const torch::jit::Module& module, Graph& graph) {
  Collector collector(module);
  collector.add_used_by(graph);
  return collector.weights;
}

std::vector<Weight> every_weight(const torch::jit::Module& module, const std::vector<std::shared_ptr<Graph>>& graphs) {
  Collector collector(module);
  for (const auto& graph : graphs) collector.add_used_by(*graph);
  collector.add(module._ivalue(), nullptr);
  return collector.weights;
}

std::optional<c10::ScalarType> main_dtype(const std::vector<Weight>& weights) {
  std::map<c10::ScalarType, int64_t> elements;
  for (const Weight& weight : weights) {
    // float8 only stores; the arithmetic is in a wider dtype.
    if (c10::isFloatingType(weight.dtype))
      elements[c10::isFloat8Type(weight.dtype) ? at::kFloat : weight.dtype] += weight.elements;
  }
  if (elements.empty()) return std::nullopt;
  return std::ranges::max_element(elements, {}, [](const auto& entry) { return entry.second; })->first;
}

}  // namespace mpsrun
