#include "graph/adapt/placement/place.h"

#include <regex>

#include "base/text.h"
#include "device/mps_rules.h"
#include "graph/ir/dead_code.h"
#include "graph/ir/operator_kinds.h"

namespace mpsrun {
namespace {

using torch::jit::WithInsertPoint;

// A copy never casts as well: MPS has crashed, and has written nothing, in copies that do both.
// Without a device it goes to the CPU, through the one operator that cannot be taken for a baked device.
Value* insert_copy(Graph& graph, Value* value, Value* device) {
  static const std::vector<std::pair<c10::TypePtr, std::string>> forms{
      {c10::OptionalType::ofTensor(), "return None if x is None else x.MOVE"},
      {c10::ListType::ofTensors(), "return [item.MOVE for item in x]"},
      {c10::OptionalType::create(c10::ListType::ofTensors()),
       "return None if x is None else [item.MOVE for item in x]"},
      {c10::ListType::ofOptionalTensors(), "return [None if item is None else item.MOVE for item in x]"}};
  if (is_tensor(value))
    return device ? graph.insert(c10::aten::to, {value, device}) : graph.insert(c10::Symbol::aten("cpu"), {value});
  for (const auto& [type, body] : forms) {
    if (!value->type()->isSubtypeOf(*type)) continue;
    const std::string source =
        concat("def move(x: ", type->annotation_str(), device ? ", device: Device" : "", "):\n  ",
               std::regex_replace(body, std::regex("MOVE"), device ? "to(device)" : "cpu()"), '\n');
    return insert_script(graph, source, device ? std::vector{value, device} : std::vector{value});
  }
  return value;
}

// A plan turns such a product into a linear layer, whose weight is the transpose.
bool is_only_a_matrix_of_products(const Value* value) {
  return std::ranges::all_of(value->uses(), [](const torch::jit::Use& use) {
    const c10::Symbol kind = use.user->kind();
    return kind == c10::aten::addmm ? use.offset == 2
                                    : use.offset == 1 && (kind == c10::aten::mm || kind == c10::aten::matmul);
  });
}

std::set<const void*> matrices_of_products(Graph& graph) {
  std::set<const void*> matrices;
  for (const Node* node : all_nodes(graph)) {
    const auto constant = constant_tensor(*node);
    if (constant && constant->dim() == 2 && is_only_a_matrix_of_products(node->output()))
      matrices.insert(constant->unsafeGetTensorImpl());
  }
  return matrices;
}

void replace_large_weights(Graph& graph, const TensorMap& replacement) {
  for (Node* node : all_nodes(graph)) {
    const at::Tensor weight = constant_tensor(*node).value_or(at::Tensor());
    if (!is_large_weight(weight)) continue;
    node->t_(c10::attr::value, replacement(weight));
    node->output()->inferTypeFrom(node->t(c10::attr::value));
  }
}

class Placer {
 public:
  Placer(const Program& program, const Stack& inputs, const Device& device, const PlacementConstraints& constraints,
         TensorMap upload)
      : graph_(*program.graph),
        device_(device),
        constraints_(constraints),
        upload_(std::move(upload)),
        analysis_(program, inputs, device, constraints) {}

  // Returns the nodes that run on the host or were added for those that do.
  std::set<const Node*> run() {
    // Where each operator runs is settled first, since rewriting a node hides what its inputs were.
    const std::vector<Node*> nodes = all_nodes(graph_);
    std::unordered_map<const Node*, RunsOn> sites;
    for (const Node* node : nodes) {
      if (is_operator(*node)) sites[node] = analysis_.where_it_runs(*node);
      for (const Value* result : node->outputs()) {
        if (analysis_.returns_at_once(result)) returning_.insert(result);
        if (is_operand_list(result)) operand_lists_.insert(result);
      }
    }
    const WithInsertPoint at_start(graph_.block()->param_node()->next());
    on_device_ = graph_.insertConstant(device_.handle());
    on_host_ = graph_.insertConstant(c10::Device(at::kCPU));

    for (Node* node : nodes) {
      if (sites.contains(node)) {
        place_operator(*node, sites.at(node));
      } else if (node->outputs().size() != 1 || !operand_lists_.contains(node->output())) {
        place_plumbing(*node);
      }
    }
    place_plumbing(*graph_.return_node());
    return host_work_;
  }

  const std::unordered_map<const Value*, at::Tensor>& sources() const { return sources_; }

 private:
  DeviceSet devices_of(const Value* value) const {
    if (replaced_.contains(value)) return replaced_.at(value);
    return analysis_.of(value);
  }

  Value* uploaded(const at::Tensor& constant) {
    Value*& value = uploads_[constant.unsafeGetTensorImpl()];
    if (value == nullptr) {
      const WithInsertPoint at_start(on_device_->node());
      value = graph_.insertConstant(upload_(constant));
      sources_[value] = constant;
    }
    return value;
  }

  Value* narrowed(Value* scalar) {
    const auto constant = constant_tensor(scalar);
    if (constant) return graph_.insertConstant(constant->to(at::kFloat));
    return graph_.insert(c10::aten::to, {scalar, static_cast<int64_t>(at::kFloat)});
  }

  // MPS has read the first element of the storage in place of such a number.
  Value* at_start_of_storage(Value* scalar) {
    const auto constant = constant_tensor(scalar);
    return constant && constant->storage_offset() != 0 ? graph_.insertConstant(constant->clone()) : scalar;
  }

  // The value on `target`, for use at the insert point.
  Value* bring(Value* value, Value* target) {
    if (operand_lists_.contains(value)) {
      std::vector<Value*> items;
      for (Value* item : value->node()->inputs())
        items.push_back(can_hold_tensors(item->type()) ? bring(item, target) : item);
      if (std::ranges::equal(items, value->node()->inputs())) return value;
      return graph_.insertNode(graph_.createList(value->type()->containedType(0), items))->output();
    }
    if (target == on_host_ && twins_.contains(value)) return twins_.at(value);
    const DeviceSet devices = devices_of(value);
    if (const auto constant = constant_tensor(value)) {
      if (target == on_host_) return value;
      if (target == on_device_ && device_.holds(*constant)) return uploaded(*constant);
    } else if ((target == on_device_ && (devices & ~may_be::on_device) == 0) ||
               (target == on_host_ && (devices & may_be::on_device) == 0)) {
      return value;
    }
    Value*& copy = copies_[{value, target}];
    const bool reusable = copy && !analysis_.is_written(value) && !replaced_.contains(value) &&
                          graph_.insertPoint()->isDominatedBy(copy->node());
    if (!reusable) copy = copy_for_host_work(value, target);
    return copy;
  }

  Value* copy_for_host_work(Value* value, Value* target) {
    Value* copy = insert_copy(graph_, value, target == on_host_ ? nullptr : target);
    if (copy != value) copy->node()->setSourceRange(graph_.insertPoint()->sourceRange());
    host_work_.insert(copy->node());
    return copy;
  }

  // Branches, containers and attributes take weights on the device, and devices as the one in use.
  void place_plumbing(Node& node) {
    const WithInsertPoint before(&node);
    for (size_t i = 0; i < node.inputs().size(); ++i) {
      Value* input = node.input(i);
      if (constant_tensor(input) && devices_of(input) == may_be::on_device)
        node.replaceInput(i, bring(input, on_device_));
      if (is_device_constant(*input->node())) node.replaceInput(i, on_device_);
    }
    for (Block* block : node.blocks()) place_plumbing(*block->return_node());
  }

  // A model that asks where a tensor is must get the answer that the probe gave it, or it takes a branch that was never
  // probed. A fallback is none of its business.
  void hide_fallback_from(Node& question) {
    static const OperatorNames ask_for_device("device is_cpu is_cuda is_mps");
    if (!ask_for_device.has(question) ||
        (devices_of(question.input(0)) & ~may_be::on_device) != may_be::on_host_by_fallback)
      return;
    const WithInsertPoint before(&question);
    question.replaceInput(0, graph_.insert(c10::aten::empty, {std::vector<int64_t>{0}}, {{"device", on_device_}}));
  }

  void place_operator(Node& node, RunsOn site) {
    if (site == RunsOn::Anywhere) {
      if (node.kind() == c10::prim::device) place_plumbing(node);
      hide_fallback_from(node);
      return;
    }
    const WithInsertPoint before(&node);
    const c10::FunctionSchema& schema = node.schema();
    const std::vector<Value*> inputs = node.inputs().vec();
    const std::optional<size_t> aliased = aliased_input(node);
    const std::vector<size_t> operands = operands_of(node);
    const bool sets_device = given_device(node) || (operands.empty() && named_input(node, "device"));
    Value* target = site == RunsOn::Host ? on_host_ : on_device_;
    if (site == RunsOn::WithAliasedInput) target = graph_.insert(c10::prim::device, {inputs[aliased.value_or(0)]});

    for (const size_t i : operands) {
      Value* operand = inputs[i];
      if (site == RunsOn::WithAliasedInput && i == aliased) continue;
      if (devices_of(operand) == may_be::host_scalar && mps_rules::takes_host_scalar(schema, i)) {
        if (site != RunsOn::Host) node.replaceInput(i, at_start_of_storage(operand));
        continue;
      }
      if (site != RunsOn::Host && constraints_.narrow_scalars.contains({&node, i})) {
        operand = narrowed(operand);
        replaced_[operand] = may_be::on_host;
      }
      node.replaceInput(i, bring(operand, mps_rules::argument_must_stay_on_host(schema, i) ? on_host_ : target));
    }
    if (sets_device) node.replaceInput(static_cast<size_t>(schema.argumentIndexWithName("device").value_or(0)), target);
    if (constraints_.on_host.contains(&node)) finish_on_host(node, inputs);
  }

  // Writes back what the node changed in place, and returns results that cannot wait on the host.
  void finish_on_host(Node& node, const std::vector<Value*>& inputs) {
    host_work_.insert(&node);
    const WithInsertPoint after(node.next());
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (!writes_to_input(node, i) || node.input(i) == inputs[i]) continue;
      if (node.schema().arguments()[i].is_out())
        graph_.insert(c10::aten::resize_, {inputs[i], graph_.insert(c10::aten::size, {node.input(i)})});
      host_work_.insert(graph_.insert(c10::aten::copy_, {inputs[i], node.input(i)})->node());
    }
    for (Value* result : node.outputs()) {
      if (const auto target = written_input(node, result->offset())) {
        result->replaceAllUsesWith(inputs[*target]);
      } else if (returning_.contains(result) && can_hold_tensors(result->type())) {
        const torch::jit::use_list uses = result->uses();
        Value* returned = copy_for_host_work(result, on_device_);
        for (const torch::jit::Use& use : uses) use.user->replaceInput(use.offset, returned);
        replaced_[returned] = may_be::on_device;
        if (!analysis_.is_written(result)) twins_[returned] = result;
      }
    }
  }

  Graph& graph_;
  const Device& device_;
  const PlacementConstraints& constraints_;
  TensorMap upload_;
  DeviceAnalysis analysis_;
  Value* on_device_ = nullptr;
  Value* on_host_ = nullptr;
  std::set<const Value*> returning_;
  std::set<const Value*> operand_lists_;
  std::unordered_map<const Value*, DeviceSet> replaced_;  // Values that this pass made.
  std::unordered_map<const Value*, Value*> twins_;        // Those of them that still have an equal on the host.
  std::unordered_map<const void*, Value*> uploads_;
  std::map<std::pair<Value*, Value*>, Value*> copies_;
  std::unordered_map<const Value*, at::Tensor> sources_;
  std::set<const Node*> host_work_;
};

}  // namespace

PlacedProgram place(const Program& program, const Stack& inputs, const Device& device,
                    const PlacementConstraints& constraints, WeightStore& weights) {
  PlacedProgram placed{program.copy(), {}, {}, {}};
  Graph& graph = *placed.program.graph;
  placed.origin = origins(graph, *program.graph);
  const std::set<const void*> matrices = device.is_cpu() ? std::set<const void*>() : matrices_of_products(graph);
  const auto upload = [&](const at::Tensor& weight) {
    return weights.on_device(weight, matrices.contains(weight.unsafeGetTensorImpl()));
  };
  if (!device.needs_placement()) {
    replace_large_weights(graph, upload);
    return placed;
  }

  PlacementConstraints copied{.roaming_attributes = constraints.roaming_attributes};
  for (const auto& [node, original] : placed.origin) {
    if (constraints.on_host.contains(original)) copied.on_host.insert(node);
    if (constraints.results_stay_on_host.contains(original)) copied.results_stay_on_host.insert(node);
    for (size_t i = 0; i < node->inputs().size(); ++i) {
      if (constraints.narrow_scalars.contains({original, i})) copied.narrow_scalars.emplace(node, i);
    }
  }
  Placer placer(placed.program, inputs, device, copied, upload);
  placed.on_host = placer.run();
  placed.uploads = placer.sources();
  remove_dead_code(placed.program.graph);
  replace_large_weights(graph, materialized);  // Those that are read on the host.

  const std::vector<Node*> nodes = all_nodes(graph);
  const std::set<const Node*> alive(nodes.begin(), nodes.end());
  std::erase_if(placed.origin, [&](const auto& entry) { return !alive.contains(entry.first); });
  std::erase_if(placed.on_host, [&](const Node* node) { return !alive.contains(node); });
  return placed;
}

}  // namespace mpsrun
