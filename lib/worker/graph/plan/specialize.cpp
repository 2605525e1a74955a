#include "graph/plan/specialize.h"

#include <c10/core/InferenceMode.h>
#include <torch/csrc/jit/ir/constants.h>
#include <torch/csrc/jit/passes/lower_tuples.h>
#include <torch/csrc/jit/passes/remove_mutation.h>

#include "base/text.h"
#include "data/tensor/nested.h"
#include "data/tensor/storage.h"
#include "device/transfer.h"
#include "graph/ir/dead_code.h"
#include "graph/ir/effects.h"
#include "graph/ir/hidden_aliases.h"
#include "graph/ir/operator_kinds.h"
#include "graph/plan/functionalize.h"
#include "graph/plan/shape_rules.h"
#include "graph/plan/stores.h"
#include "graph/plan/updates.h"
#include "graph/runtime/evaluate.h"

namespace mpsrun {
namespace {

constexpr int64_t longest_unrolled_loop = 256;
constexpr int64_t most_nodes = 200'000;

// A larger constant would cost more memory than making it costs time.
constexpr size_t largest_new_constant = size_t{64} << 20U;

// Which tensors of the new graph get their sizes.
enum class Typing : uint8_t { Unwritten, All };

// A value of the old graph, in this run and in the new graph.
struct Known {
  c10::IValue now;
  Value* value = nullptr;
  bool has_fixed_shape = false;
  bool is_foreseen = false;  // It follows from constants, although it is written to, as a mask that is filled in is.

  bool is_constant() const { return value->node()->kind() == c10::prim::Constant; }
};

bool changes_a_shape(const Node* node) {
  if (!is_operator(*node)) return false;
  const auto aliased = aliased_input(*node);
  return aliased && writes_to_input(*node, *aliased) &&
         (is_view(*node) || node->schema().arguments()[*aliased].is_out());
}

// Equal arguments give equal results, and nothing else happens.
bool is_repeatable(const Node& node, const Stack& arguments) {
  return (node.kind().is_aten() || node.kind().is_prim() || is_packed_layer(node)) && node.blocks().empty() &&
         !node.hasSideEffects() && !draws_random_numbers(node, arguments);
}

// A number that is read back, or a list that is copied up, would stay as it was when recorded.
bool can_be_replayed(const Node& node, const Stack& results, const Device& device) {
  if (node.kind() == c10::aten::tensor) return false;
  const auto is_there = [&](const at::Tensor& tensor) { return tensor.device() == device.handle(); };
  return !is_operator(node) || (!tensors_in(results).empty() && std::ranges::all_of(tensors_in(results), is_there));
}

size_t bytes_held_by(const Stack& values) {
  size_t bytes = 0;
  for (const at::Tensor& tensor : tensors_in(values)) bytes += tensor.has_storage() ? tensor.storage().nbytes() : 0;
  return bytes;
}

// Why the new graph is right for every call of this signature: a value becomes a constant only if it follows from
// constants and fixed shapes, and nothing writes to it. A shape is fixed only if every operator on the way is known to
// take its shape from its operands' shapes. All else, branches on values among it, is copied as it stands.
class Specializer {
 public:
  Specializer(const Program& program, const Device& device, bool keeps_layout, Typing typing, DryRun dry_run)
      : source_(*program.graph),
        device_(device),
        typing_(typing),
        dry_run_(dry_run),
        written_(written_in_call(program.graph)),
        dying_(last_reads(source_)),
        result_{.program = {std::make_shared<Graph>(), program.self}, .depends_on_layout = keeps_layout},
        graph_(*result_.program.graph) {}

  Specialized run(const Stack& arguments) {
    for (Value* input : source_.inputs()) {
      const c10::IValue& now = arguments[input->offset()];
      Value* value = graph_.addInput()->setType(input->type());
      const bool is_self = input->offset() == 0;
      Value* constant = is_self ? nullptr : plain_constant_for(input, now);
      record(input, {now, constant ? constant : value, !is_self});
      if (is_self) modules_.insert(value);
    }
    visit(*source_.block());
    for (const Value* output : source_.outputs()) graph_.registerOutput(known_.at(output).value);
    remove_dead_code(result_.program.graph);
    return result_;
  }

 private:
  bool is_written(const Value* value) const { return written_.contains(value); }

  void record(const Value* old, Known known) {
    const bool tensor = known.now.isTensor() && known.now.toTensor().defined() && is_tensor(old);
    const bool may_change = is_written(old) && typing_ == Typing::Unwritten;
    // A list that is written to can change its length, and a number that is computed can be any.
    if (!known.is_constant() && !tensor && (may_change || !can_hold_tensors(old->type())))
      known.has_fixed_shape = false;
    if (tensor && known.has_fixed_shape && !known.is_constant() && !may_change)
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

  // For a value that is part of the signature.
  Value* plain_constant_for(const Value* old, const c10::IValue& now) {
    return is_written(old) || !tensors_in(now).empty() ? nullptr : constant_for(now);
  }

  void visit(Block& block) {
    for (Node* node : block.nodes()) {
      TORCH_CHECK(++visited_ < most_nodes, "it has too many operators");
      if (!inline_control_flow(*node) && !visit_attribute(*node)) visit_operation(*node);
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

  // An attribute is what the signature says, or what was last assigned to it. That ends when other code, such as a
  // branch on values, gets hold of a module.
  bool visit_attribute(Node& node) {
    const auto is_module = [&](const Value* value) { return modules_.contains(known_.at(value).value); };
    const bool assigns = node.kind() == c10::prim::SetAttr;
    if (!knows_state_ || (!assigns && node.kind() != c10::prim::GetAttr) || !is_module(node.input(0))) {
      knows_state_ = knows_state_ && std::ranges::none_of(values_read_by(node), is_module);
      return false;
    }
    const auto owner = known_.at(node.input(0)).now.toObject();
    const std::string& name = node.s(c10::attr::name);
    const std::pair<const void*, std::string> attribute(owner.get(), name);
    if (assigns) {
      const Known assigned = known_.at(node.input(1));
      owner->setAttr(name, assigned.now);
      emit(node, false);
      attributes_[attribute] = assigned;
    } else if (attributes_.contains(attribute)) {
      known_[node.output()] = attributes_.at(attribute);
    } else {
      const c10::IValue now = owner->getAttr(name);
      Value* constant = plain_constant_for(node.output(), now);
      Value* value = constant ? constant : emit(node, false)->output();
      record(node.output(), {now, value, !now.isObject()});
      if (now.isModule()) modules_.insert(value);
    }
    return true;
  }

  // What may become a constant is never sketched.
  Stack results_of(Node& node, const std::vector<Known>& inputs, Stack stack) const {
    if (node.kind() == c10::prim::Constant) return {torch::jit::toIValue(node.output()).value_or(c10::IValue())};
    const auto may_be_folded = [](const Known& known) { return known.is_constant() || known.is_foreseen; };
    const bool needs_values = dry_run_ == DryRun::Computed || std::ranges::all_of(inputs, may_be_folded) ||
                              reads_only_metadata(node) || reads_only_foreseen(node, inputs);
    (needs_values ? evaluate : sketch)(node, stack);
    return stack;
  }

  void visit_operation(Node& node) {
    const std::vector<Known> inputs = known_of(values_read_by(node));
    Stack arguments(inputs.size());
    std::ranges::transform(inputs, arguments.begin(), &Known::now);
    const Stack results = results_of(node, inputs, arguments);
    if (is_operator(node) && !restores_shape_or_dtype(node)) ++result_.operators_before;

    const auto written = [&](const Value* value) { return is_written(value); };
    const bool has_constant_inputs = std::ranges::all_of(inputs, &Known::is_constant);
    const bool has_fixed_input_shapes = std::ranges::all_of(inputs, &Known::has_fixed_shape);
    const bool repeatable = is_repeatable(node, arguments);
    // Then one result can serve every call, and every reader.
    const bool results_stay = repeatable && std::ranges::none_of(node.outputs(), written);
    // Then it also does not matter when it runs.
    const bool is_pure = results_stay && std::ranges::none_of(node.inputs(), written);

    const bool follows_from_constants = is_pure && has_constant_inputs;
    const bool follows_from_shapes = results_stay && has_fixed_input_shapes && reads_only_metadata(node);
    const bool is_foreseen = repeatable && is_operator(node) && reads_only_foreseen(node, inputs);
    const bool is_finished = is_foreseen && results_stay && makes_new_tensors(node);
    if ((follows_from_constants || follows_from_shapes || is_finished) && fold(node, arguments, results)) return;
    follow_foreseen_memory(node, arguments, results, is_foreseen);

    const bool has_fixed_result_shapes =
        has_fixed_input_shapes && node.blocks().empty() &&
        ((has_constant_inputs && repeatable) || has_foreseeable_shapes(node, arguments));
    const bool may_alias = is_pure && has_fixed_result_shapes && !result_.depends_on_layout;
    if (may_alias && results.size() == 1 && is_identity(node, arguments, results[0])) {
      known_[node.output()] = inputs[0];
      return;
    }
    Node* emitted = emit(node, may_alias);
    for (size_t i = 0; i < results.size(); ++i)
      record(node.output(i), {results[i], emitted->output(i), has_fixed_result_shapes, is_foreseen});
    result_.replayable =
        result_.replayable && has_fixed_result_shapes && repeatable && can_be_replayed(node, results, device_);
  }

  bool reads_only_foreseen(const Node& node, c10::ArrayRef<Known> inputs) const {
    static const OperatorNames take_only_dtype("new_zeros new_ones new_full");
    if (take_only_dtype.has(node) && inputs.front().has_fixed_shape) inputs = inputs.slice(1);
    return std::ranges::all_of(inputs, [&](const Known& known) {
      if (known.is_constant())
        return std::ranges::none_of(
            node.inputs(), [&](const Value* old) { return known_.at(old).value == known.value && is_written(old); });
      return known.is_foreseen && known.now.isTensor() && foreseen_memory_.contains(storage_of(known.now.toTensor()));
    });
  }

  // Memory stays foreseen until something else may have written to it.
  void follow_foreseen_memory(const Node& node, const Stack& arguments, const Stack& results, bool is_foreseen) {
    for (const at::Tensor& tensor : is_foreseen ? tensors_in(results) : std::vector<at::Tensor>()) {
      const auto shares_it = [&](const at::Tensor& operand) { return storage_of(operand) == storage_of(tensor); };
      if (tensor.has_storage() && std::ranges::none_of(tensors_in(arguments), shares_it))
        foreseen_memory_.insert(storage_of(tensor));
    }
    if (is_foreseen || foreseen_memory_.empty() || (is_operator(node) && !node.schema().is_mutable())) return;
    for (const at::Tensor& tensor : tensors_in(arguments)) foreseen_memory_.erase(storage_of(tensor));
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
  Typing typing_;
  DryRun dry_run_;
  std::set<const Value*> written_;
  std::unordered_map<const Node*, std::vector<const Value*>> dying_;
  Specialized result_;
  Graph& graph_;
  std::unordered_map<const Value*, Known> known_;
  std::unordered_map<std::string, Value*> constants_;
  std::map<std::pair<std::string, std::vector<Value*>>, Node*> emitted_;
  std::set<const void*> foreseen_memory_;
  std::set<const Value*> modules_;  // Of the new graph: `self`, and the modules below it.
  std::map<std::pair<const void*, std::string>, Known> attributes_;  // Those that were assigned.
  bool knows_state_ = true;
  int64_t visited_ = 0;
};

Program simplified(const Program& placed) {
  Program program = placed.copy();
  TORCH_CHECK(std::ranges::none_of(all_nodes(*program.graph), changes_a_shape), "it changes a tensor's shape in place");
  // A fork would outlive the code that `evaluate` makes for it.
  TORCH_CHECK(std::ranges::count(all_nodes(*program.graph), c10::prim::fork, &Node::kind) == 0, "it keeps futures");
  torch::jit::RemoveListMutation(program.graph);
  // To libtorch, a tensor that has been in a tuple may be any other. The pass removes dead code too.
  if (find_hidden_write(*program.graph) == nullptr) torch::jit::LowerSimpleTuples(program.graph);
  return program;
}

// The call that a program is specialized for.
struct ExampleCall {
  const Device& device;
  const Stack& inputs;
  Effects effects;
  DryRun dry_run;
};

Specialized specialize_once(const Program& program, const ExampleCall& call, Typing typing = Typing::Unwritten) {
  const Program without_updates = program.copy();
  remove_simple_updates(*without_updates.graph);
  const bool keeps_layout = depends_on_layout(without_updates.graph);
  Stack arguments = call.dry_run == DryRun::Sketched ? call.inputs : copy_to(call.device, call.inputs);
  const c10::IValue self = program.self._ivalue();
  const bool may_share_self = !call.device.needs_placement() && !call.effects.keeps_state;
  arguments.insert(arguments.begin(), may_share_self ? self : copy_to(call.device, {self}).front());
  const c10::InferenceMode inference;
  return Specializer(keeps_layout ? program : without_updates, call.device, keeps_layout, typing, call.dry_run)
      .run(arguments);
}

// Nothing if that cannot be done, or would copy a cache.
std::optional<Specialized> specialize_with_pure_updates(const Program& program, const ExampleCall& call) {
  if (!call.effects.keeps_state && !call.effects.changes_inputs) return std::nullopt;
  Stack state_and_inputs = call.inputs;
  state_and_inputs.insert(state_and_inputs.begin(), program.self._ivalue());
  if (!may_be_functionalized(*program.graph) || !are_apart(without_repeats(tensors_in(state_and_inputs))))
    return std::nullopt;
  const Specialized typed = specialize_once(program, call, Typing::All);
  const auto partial_stores = functionalize(*typed.program.graph, state_and_inputs);
  if (!partial_stores) return std::nullopt;
  Specialized pure = specialize_once(typed.program, call);
  const std::vector<Store> stores = stores_of(*pure.program.graph);
  const auto is_cheap = [&](size_t store) { return stores.at(store).is_in_place() || stores.at(store).is_small(); };
  if (!std::ranges::all_of(*partial_stores, is_cheap)) return std::nullopt;
  pure.effects = call.effects;
  pure.operators_before = typed.operators_before;
  return pure;
}

Specialized specialize_as_written(const Program& program, const ExampleCall& call) {
  Specialized first = specialize_once(program, call);
  if (!first.depends_on_layout) return first;
  // What depended on layout may have been folded away.
  const Program simpler = first.program.copy();
  drop_idle_restrides(*simpler.graph);
  if (depends_on_layout(simpler.graph)) return first;
  Specialized second = specialize_once(simplified(simpler), call);
  second.operators_before = first.operators_before;
  return second;
}

}  // namespace

Specialized specialize(const Program& placed, const Effects& effects, const Device& device, const Stack& inputs,
                       DryRun dry_run) {
  const Program program = simplified(placed);
  const ExampleCall call{device, inputs, effects, dry_run};
  if (std::optional<Specialized> pure = specialize_with_pure_updates(program, call)) return *pure;
  Specialized specialized = specialize_as_written(program, call);
  specialized.effects = effects_of(specialized.program);
  // A call that only reads the state must still see what other calls have written.
  specialized.effects.keeps_state |= effects.keeps_state;
  return specialized;
}

}  // namespace mpsrun
