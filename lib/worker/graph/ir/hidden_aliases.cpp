#include "graph/ir/hidden_aliases.h"

#include <torch/csrc/jit/ir/alias_analysis.h>
#include <torch/csrc/jit/ir/constants.h>

#include "graph/ir/operator_kinds.h"

namespace mpsrun {
namespace {

// The tensors that such an operator may return.
std::vector<Value*> hidden_sources(Node& node) {
  Value* first = node.input(node.kind() == c10::aten::einsum ? 1 : 0);
  return first->node()->kind() == c10::prim::ListConstruct ? first->node()->inputs().vec() : std::vector{first};
}

bool may_make_no_turn(const Node& loop) {
  return torch::jit::constant_as<int64_t>(loop.input(0)).value_or(0) <= 0 ||
         torch::jit::constant_as<bool>(loop.input(1)) != true;
}

void add_carried_tensors(Node& loop, std::vector<HiddenAlias>& hidden) {
  Block& body = *loop.blocks()[0];
  for (Value* result : loop.outputs()) {
    if (!can_hold_tensors(result->type())) continue;
    const size_t i = result->offset();
    hidden.push_back({body.return_node(), {body.outputs()[i + 1]}, {body.inputs()[i + 1]}});
    if (may_make_no_turn(loop)) hidden.push_back({&loop, {loop.input(i + 2)}, {result}});
  }
}

bool is_written_through_views(const Value* value) {
  return std::ranges::any_of(value->uses(), [](const torch::jit::Use& use) {
    const Node& user = *use.user;
    if (is_operator(user) && writes_to_input(user, use.offset)) return true;
    const bool hands_on = is_operator(user)
                              ? aliased_input(user) == use.offset || (hides_an_alias(user) && use.offset == 0)
                              : user.kind() == c10::prim::ListUnpack || user.kind() == c10::aten::__getitem__;
    return hands_on && std::ranges::any_of(user.outputs(), is_written_through_views);
  });
}

bool is_writer(const Node* node) { return is_operator(*node) && node->schema().is_mutable(); }

// In a loop, a node runs after those below it too.
bool may_run_after(const Node& node, const Node& other) {
  for (const Node* owner = node.owningBlock()->owningNode(); owner; owner = owner->owningBlock()->owningNode()) {
    if (owner->kind() == c10::prim::Loop && ancestor_in(owner->blocks()[0], &other) != nullptr) return true;
  }
  return node.isAfter(&other);
}

bool is_seen_elsewhere(const Value* source) { return source->uses().size() > 1 || !makes_new_tensors(*source->node()); }

// On every path, `value` is `original`, updated in place or viewed.
bool is_always_alias_of(const Value* value, const Value* original) {
  if (value == original) return true;
  const Node& node = *value->node();
  const size_t i = value->offset();
  if (node.kind() == c10::prim::If) {
    return std::ranges::all_of(node.blocks(),
                               [&](const Block* branch) { return is_always_alias_of(branch->outputs()[i], original); });
  }
  if (node.kind() == c10::prim::Loop) {
    const Block& body = *node.blocks()[0];
    return is_always_alias_of(node.input(i + 2), original) &&
           is_always_alias_of(body.outputs()[i + 1], body.inputs()[i + 1]);
  }
  if (!is_operator(node)) return false;
  const bool extends_a_list = node.kind() == c10::aten::add_ && !is_tensor(value);
  const auto aliased = extends_a_list ? std::optional<size_t>(0) : aliased_input(node);
  return aliased && is_always_alias_of(node.input(*aliased), original);
}

// libtorch does follow a tensor that a loop only updates in place, as in `total += x`.
bool libtorch_follows(const HiddenAlias& alias, const torch::jit::AliasDb& aliases) {
  if (hides_an_alias(*alias.node) || !aliases.mayAlias(alias.sources[0], alias.results[0])) return false;
  return alias.node->kind() == c10::prim::Loop || is_always_alias_of(alias.sources[0], alias.results[0]);
}

// The values that a use hands a tensor or a view of it on to. Nothing if that cannot be told.
std::optional<std::vector<Value*>> handed_on_by(const torch::jit::Use& use) {
  static const OperatorNames containers("ListConstruct TupleConstruct ListUnpack TupleUnpack TupleIndex __getitem__");
  Node& user = *use.user;
  if (&user == user.owningGraph()->return_node() || makes_new_tensors(user) || reads_only_metadata(user))
    return std::vector<Value*>();
  if (containers.has(user)) return user.outputs().vec();
  if (!user.kind().is_aten() || !is_operator(user) || OperatorNames::plain_name(user).starts_with("set"))
    return std::nullopt;
  const bool is_only_read = is_writer(&user) && user.schema().arguments()[use.offset].alias_info() == nullptr;
  return is_only_read ? std::vector<Value*>() : user.outputs().vec();
}

// Whether all that shares memory with the target is in plain sight, and is none of `others`. libtorch takes any two
// tensors that have been in lists to share it.
bool is_apart_from(Value* target, const torch::jit::ValueSet& others) {
  while (is_operator(*target->node()) && target->node()->outputs().size() == 1 && is_tensor(target)) {
    const auto base = is_writer(target->node()) ? written_input(*target->node(), 0) : aliased_input(*target->node());
    if (!base) break;
    target = target->node()->input(*base);
  }
  if (!is_tensor(target) || !makes_new_tensors(*target->node())) return false;
  std::set<const Value*> seen;
  for (std::vector pending{target}; !pending.empty();) {
    Value* value = pending.back();
    pending.pop_back();
    if (others.contains(value)) return false;
    if (!seen.insert(value).second) continue;
    for (const torch::jit::Use& use : value->uses()) {
      const auto receivers = handed_on_by(use);
      if (!receivers) return false;
      std::ranges::copy(*receivers, std::back_inserter(pending));
    }
  }
  return true;
}

bool writes_apart_from(Node& writer, const torch::jit::ValueSet& others) {
  for (size_t i = 0; i < writer.inputs().size(); ++i) {
    if (writes_to_input(writer, i) && !is_apart_from(writer.input(i), others)) return false;
  }
  return true;
}

const Node* find_written(Graph& graph, const std::vector<HiddenAlias>& hidden) {
  std::vector<Node*> writers = all_nodes(graph);
  std::erase_if(writers, std::not_fn(is_writer));
  if (hidden.empty() || writers.empty()) return nullptr;

  const torch::jit::AliasDb aliases(graph.shared_from_this(), true);
  for (const HiddenAlias& alias : hidden) {
    if (libtorch_follows(alias, aliases)) continue;
    const std::vector<Value*> sides = alias.sides();
    const torch::jit::ValueSet side_set(sides.begin(), sides.end());
    const auto changes_a_side = [&](Node* writer) {
      return may_run_after(*writer, *alias.node) && aliases.writesToAlias(writer, side_set) &&
             !writes_apart_from(*writer, side_set);
    };
    if (std::ranges::any_of(alias.results, is_written_through_views) || std::ranges::any_of(writers, changes_a_side))
      return owner_if_return(alias.node);
  }
  return nullptr;
}

}  // namespace

std::vector<Value*> HiddenAlias::sides() const {
  std::vector<Value*> both = sources;
  std::ranges::copy(results, std::back_inserter(both));
  return both;
}

std::vector<HiddenAlias> hidden_aliases(Graph& graph) {
  std::vector<HiddenAlias> hidden;
  for (Node* node : all_nodes(graph)) {
    if (hides_an_alias(*node)) hidden.push_back({node, hidden_sources(*node), node->outputs().vec()});
    if (node->kind() == c10::prim::Loop) add_carried_tensors(*node, hidden);
  }
  return hidden;
}

const Node* find_hidden_write(Graph& graph) {
  std::vector<HiddenAlias> hidden = hidden_aliases(graph);
  std::erase_if(hidden,
                [](const HiddenAlias& alias) { return std::ranges::none_of(alias.sources, is_seen_elsewhere); });
  return find_written(graph, hidden);
}

bool may_get_hidden_write(Graph& graph) { return find_written(graph, hidden_aliases(graph)) != nullptr; }

}  // namespace mpsrun
