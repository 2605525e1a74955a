#include "plan/specialize.h"

#include <torch/csrc/jit/ir/constants.h>
#include <torch/csrc/jit/passes/dead_code_elimination.h>
#include <torch/csrc/jit/passes/remove_mutation.h>

#include "base/text.h"
#include "formats/nested.h"
#include "passes/executable.h"
#include "plan/evaluate.h"
#include "plan/shape_rules.h"

namespace mpsrun {
namespace {

constexpr int64_t longest_unrolled_loop = 256;
constexpr int64_t most_nodes = 200'000;

// A larger constant would cost more memory than making it costs time.
constexpr size_t largest_new_constant = size_t{64} << 20U;

// A value of the old graph, in this run and in the new graph.
struct Known {
  c10::IValue now;
  Value* value = nullptr;
  bool has_fixed_form = false;

  bool is_constant() const { return value->node()->kind() == c10::prim::Constant; }
};

// The other passes look for plain operators, and put these back in place where they can.
bool is_simple_update(Node* node) {
  static const std::regex names(
      "aten::(relu|add|sub|mul|div|hardswish|hardsigmoid|hardtanh|silu|sigmoid|tanh|leaky_relu|masked_fill|fill|zero|"
      "tri[ul])_");
  return op_name(*node).ends_with('_') && std::regex_match(op_name(*node), names);
}

bool changes_a_shape(const Node* node) {
  if (!is_operator(*node)) return false;
  const auto aliased = aliased_input(*node);
  return aliased && writes_to_input(*node, *aliased) &&
         (is_view(*node) || node->schema().arguments()[*aliased].is_out());
}

bool is_repeatable(const Node& node) {
  return (node.kind().is_aten() || node.kind().is_prim()) && node.blocks().empty() && !node.hasSideEffects() &&
         (!node.isNondeterministic() || node.kind() == c10::aten::scaled_dot_product_attention);
}

// A number that is read back, or a list that is copied up, would stay as it was when recorded.
bool can_be_replayed(const Node& node, const Stack& results, const Device& device) {
  if (!is_repeatable(node) || node.kind() == c10::aten::tensor) return false;
  const auto is_there = [&](const at::Tensor& tensor) { return tensor.device() == device.handle(); };
  return !is_operator(node) || (!tensors_in(results).empty() && std::ranges::all_of(tensors_in(results), is_there));
}

size_t bytes_held_by(const Stack& values) {
  size_t bytes = 0;
  for (const at::Tensor& tensor : tensors_in(values)) bytes += tensor.has_storage() ? tensor.storage().nbytes() : 0;
  return bytes;
}

class Specializer {
 public:
  Specializer(const Program& program, const Device& device)
      : source_(*program.graph),
        device_(device),
        written_(written_values(program.graph)),
        dying_(last_reads(source_)),
        result_{{std::make_shared<Graph>(), program.self}},
        graph_(*result_.program.graph) {}

  Specialized run(const Stack& arguments) {
    for (Value* input : source_.inputs()) {
      const c10::IValue& now = arguments[input->offset()];
      Value* value = graph_.addInput()->setType(input->type());
      const bool is_self = input->offset() == 0;
      Value* constant = is_self || is_written(input) || !tensors_in(now).empty() ? nullptr : constant_for(now);
      record(input, {now, constant ? constant : value, !is_self});
    }
    visit(*source_.block());
    for (const Value* output : source_.outputs()) graph_.registerOutput(known_.at(output).value);
    torch::jit::EliminateDeadCode(result_.program.graph);
    return result_;
  }

 private:
  bool is_written(const Value* value) const { return written_.contains(value); }

  void record(const Value* old, Known known) {
    const bool tensor = known.now.isTensor() && known.now.toTensor().defined() && is_tensor(old);
    // A list that is written to can change its length, and a number that is computed can be any.
    if (!known.is_constant() && !tensor && (is_written(old) || !can_hold_tensors(old->type())))
      known.has_fixed_form = false;
    if (tensor && known.has_fixed_form && !known.is_constant() && !is_written(old))
      known.value->inferTypeFrom(known.now.toTensor());
    known_[old] = std::move(known);
  }

  // One for each tensor or plain value, so that equal calls have equal inputs. Null if it cannot be a constant.
  Value* constant_for(const c10::IValue& value) {
    if (value.isObject()) return nullptr;
    std::string key = concat(value.type()->kind() == c10::TypeKind::TensorType ? "" : value.type()->str(), ' ');
    visit_leaves(value, "", [&](const std::string& name, const c10::IValue& leaf) {
      key +=
          leaf.isTensor() ? concat(name, '=', leaf.internalToPointer(), ';') : concat(name, '=', exact_text(leaf), ';');
    });
    Value*& constant = constants_[key];
    if (constant == nullptr) constant = torch::jit::tryInsertConstant(graph_, value).value_or(nullptr);
    return constant;
  }

  void visit(Block& block) {
    for (Node* node : block.nodes()) {
      TORCH_CHECK(++visited_ < most_nodes, "it has too many operators");
      if (!inline_control_flow(*node)) visit_operation(*node);
      if (!dying_.contains(node)) continue;
      for (const Value* value : dying_.at(node)) known_.erase(value);
    }
  }

  std::vector<Known> known_of(at::ArrayRef<Value*> values) const {
    std::vector<Known> found;
    for (const Value* value : values) found.push_back(known_.at(value));
    return found;
  }

  void assign(at::ArrayRef<Value*> values, c10::ArrayRef<Known> known) {
    for (size_t i = 0; i < values.size(); ++i) known_[values[i]] = known[i];
  }

  bool inline_control_flow(Node& node) {
    if (node.kind() == c10::prim::Loop) return unroll(node);
    if (node.kind() != c10::prim::If || !known_.at(node.input()).is_constant()) return false;
    Block& taken = *node.blocks()[known_.at(node.input()).now.toBool() ? 0 : 1];
    visit(taken);
    assign(node.outputs(), known_of(taken.outputs()));
    return true;
  }

  // Only a for loop without a break has a length that is known before it runs.
  bool unroll(Node& loop) {
    Block& body = *loop.blocks()[0];
    const Known count = known_.at(loop.input(0));
    const auto is_true = [](const Value* value) { return torch::jit::constant_as<bool>(value) == true; };
    if (!count.is_constant() || count.now.toInt() > longest_unrolled_loop || !is_true(loop.input(1)) ||
        !is_true(body.outputs()[0]))
      return false;
    std::vector<Known> carried = known_of(loop.inputs().slice(2));
    for (int64_t i = 0; i < count.now.toInt(); ++i) {
      known_[body.inputs()[0]] = {i, constant_for(i), true};
      assign(body.inputs().slice(1), carried);
      visit(body);
      carried = known_of(body.outputs().slice(1));
    }
    assign(loop.outputs(), carried);
    return true;
  }

  void visit_operation(Node& node) {
    const std::vector<Known> inputs = known_of(values_read_by(node));
    Stack arguments(inputs.size());
    std::ranges::transform(inputs, arguments.begin(), &Known::now);
    Stack results = arguments;
    if (node.kind() == c10::prim::Constant) {
      results = {torch::jit::toIValue(node.output()).value_or(c10::IValue())};
    } else {
      evaluate(node, results);
    }
    if (is_operator(node)) ++result_.operators_before;

    const bool fixed = std::ranges::all_of(inputs, &Known::has_fixed_form);
    const auto written = [&](const Value* value) { return is_written(value); };
    const bool fresh = is_repeatable(node) && std::ranges::none_of(node.outputs(), written);
    const bool pure = fresh && std::ranges::none_of(node.inputs(), written);
    const bool constant = std::ranges::all_of(inputs, &Known::is_constant);
    if (((pure && constant) || (fresh && fixed && reads_only_form(node))) && fold(node, arguments, results)) return;
    const bool foreseeable = fixed && node.blocks().empty() &&
                             ((constant && is_repeatable(node)) || has_foreseeable_shapes(node, arguments));
    if (pure && foreseeable && results.size() == 1 && is_identity(node, arguments, results[0])) {
      known_[node.output()] = inputs[0];
      return;
    }
    Node* emitted = emit(node, pure && foreseeable);
    for (size_t i = 0; i < results.size(); ++i) record(node.output(i), {results[i], emitted->output(i), foreseeable});
    result_.replayable = result_.replayable && foreseeable && can_be_replayed(node, results, device_);
  }

  bool fold(Node& node, const Stack& arguments, const Stack& results) {
    if (node.kind() != c10::prim::Constant && bytes_held_by(results) > bytes_held_by(arguments) + largest_new_constant)
      return false;
    std::vector<Known> folded;
    for (const c10::IValue& result : results) folded.push_back({result, constant_for(result), true});
    if (std::ranges::any_of(folded, [](const Known& known) { return known.value == nullptr; })) return false;
    assign(node.outputs(), folded);
    return true;
  }

  Node* emit(Node& node, bool may_share) {
    std::vector<Value*> inputs;
    for (const Value* input : node.inputs()) inputs.push_back(known_.at(input).value);
    // Two lists with the same items can differ in type.
    const std::string kind = concat(op_name(node), node.outputs().empty() ? "" : node.output(0)->type()->str());
    if (may_share && emitted_.contains({kind, inputs})) return emitted_.at({kind, inputs});
    Node* copy = graph_.insertNode(graph_.createClone(&node, [&](Value* value) { return known_.at(value).value; }));
    for (Value* output : copy->outputs()) output->setType(c10::unshapedType(output->type()));
    if (may_share) emitted_[{kind, inputs}] = copy;
    return copy;
  }

  Graph& source_;
  const Device& device_;
  std::set<const Value*> written_;
  std::unordered_map<const Node*, std::vector<const Value*>> dying_;
  Specialized result_;
  Graph& graph_;
  std::unordered_map<const Value*, Known> known_;
  std::unordered_map<std::string, Value*> constants_;
  std::map<std::pair<std::string, std::vector<Value*>>, Node*> emitted_;
  int64_t visited_ = 0;
};

}  // namespace

Specialized specialize(const Program& placed, const Device& device, const Stack& inputs) {
  const Program program = placed.copy();
  TORCH_CHECK(std::ranges::none_of(all_nodes(*program.graph), changes_a_shape), "it changes a tensor's shape in place");
  // A fork would outlive the code that `evaluate` makes for it.
  TORCH_CHECK(std::ranges::count(all_nodes(*program.graph), c10::prim::fork, &Node::kind) == 0, "it keeps futures");
  torch::jit::RemoveListMutation(program.graph);
  torch::jit::RemoveTensorMutation(program.graph, is_simple_update);
  Stack arguments = copy_to(device, inputs);
  const c10::IValue self = program.self._ivalue();
  arguments.insert(arguments.begin(), device.is_cpu() ? self : copy_to(device, {self}).front());
  const c10::InferenceMode inference;
  return Specializer(program, device).run(arguments);
}

}  // namespace mpsrun
