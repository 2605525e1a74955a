#include "graph/plan/stores.h"

#include <torch/csrc/jit/ir/constants.h>

#include "data/tensor/nested.h"
#include "graph/ir/operator_kinds.h"
#include "graph/plan/rewriting.h"

namespace mpsrun {
namespace {

using Values = std::set<const Value*>;

Node* tuple_of_stores(Graph& graph) {
  if (graph.outputs().size() < 2) return nullptr;
  Node* maker = graph.outputs().end()[-2]->node();
  return maker->kind() == c10::prim::TupleConstruct ? maker : nullptr;
}

bool scatters_a_view(const Node& node) {
  return node.kind() == c10::aten::slice_scatter || node.kind() == c10::aten::select_scatter;
}

c10::Symbol view_scattered_by(const Node& scatter) {
  return scatter.kind() == c10::aten::slice_scatter ? c10::aten::slice : c10::aten::select;
}

bool are_equal_constants(const Value* a, const Value* b) {
  const auto first = torch::jit::toIValue(a);
  const auto second = torch::jit::toIValue(b);
  return first && second && exact_text(*first) == exact_text(*second);
}

// In cache[layer][position] = key, the view is updated and then written back. Null unless the node does the latter.
Value* view_written_back_by(const Node& node) {
  if (!scatters_a_view(node) || !replaces_a_part(*node.input(1)->node())) return nullptr;
  Value* part = node.inputs()[1]->node()->input(0);
  while (replaces_a_part(*part->node())) part = part->node()->input(0);
  const Node& view = *part->node();
  const bool is_same_view = view.kind() == view_scattered_by(node) && view.input(0) == node.input(0) &&
                            std::ranges::equal(view.inputs().slice(1), node.inputs().slice(2), are_equal_constants);
  return is_same_view ? part : nullptr;
}

// In order. Empty if anything else lies between the two.
std::vector<Node*> updates_between(const Value* old, Value* updated) {
  std::vector<Node*> updates;
  for (; updated != old; updated = updated->node()->input(0)) {
    Node* node = updated->node();
    if (!replaces_a_part(*node)) return {};
    updates.insert(updates.begin(), node);
    if (const Value* view = view_written_back_by(*node)) {
      const std::vector<Node*> of_view = updates_between(view, node->input(1));
      updates.insert(updates.begin(), of_view.begin(), of_view.end());
    }
  }
  return updates;
}

const Node* top_level_reader(const torch::jit::Use& use) {
  return ancestor_in(use.user->owningGraph()->block(), use.user);
}

bool may_pass_on_memory(const Node& reader) { return !makes_new_tensors(reader) && !reads_only_metadata(reader); }

// The value, and all that may be a view of it or hold it.
void add_aliases(const Value* value, const Node& stores, Values& aliases) {
  if (!can_hold_tensors(value->type()) || !aliases.insert(value).second) return;
  for (const torch::jit::Use& use : value->uses()) {
    const Node* reader = top_level_reader(use);
    if (reader == &stores || !may_pass_on_memory(*reader)) continue;
    for (const Value* result : reader->outputs()) add_aliases(result, stores, aliases);
  }
}

// Then a plan and the general graph get the same indices, whatever guards think of the call.
bool follows_from_integers(const Value* value, Values& seen) {
  const Node& maker = *value->node();
  if (maker.kind() == c10::prim::Constant || !seen.insert(value).second) return true;
  if (is_tensor(value) && !c10::isIntegralType(dtype_of(value).value_or(at::kFloat), true)) return false;
  return maker.blocks().empty() && !maker.isNondeterministic() &&
         std::ranges::all_of(maker.inputs(), [&](const Value* input) { return follows_from_integers(input, seen); });
}

bool overwrites_fixed_places(const Node* update) {
  static const OperatorNames accumulating("index_add scatter_add");
  const Value* accumulates = named_input(*update, "accumulate");
  if (accumulating.has(*update) || named_input(*update, "reduce") != nullptr ||
      (accumulates != nullptr && torch::jit::constant_as<bool>(accumulates) != false))
    return false;
  Values seen;
  return std::ranges::all_of(std::array{"index", "indices", "start", "end"}, [&](const char* name) {
    const Value* place = named_input(*update, name);
    return place == nullptr || follows_from_integers(place, seen);
  });
}

class StoreAnalysis {
 public:
  StoreAnalysis(Node& stores, size_t position)
      : stores_(stores),
        position_(position),
        store_{stores.input(position), stores.input(position + 1)},
        updates_(updates_between(store_.target, store_.value)) {}

  Store run() {
    add_aliases(store_.target, stores_, old_values_);
    for (const Node* update : updates_) {
      const auto comes_before = [&](const Node* reader) { return reader->isBefore(update); };
      if (view_written_back_by(*update) == nullptr && !std::ranges::all_of(other_readers(), comes_before))
        return store_;
      if (update != updates_.back()) add_aliases(update->output(), stores_, old_values_);
    }
    const auto only_views = [](const Node* reader) { return is_operator(*reader) && is_view(*reader); };
    const bool is_repeatable =
        std::ranges::all_of(other_readers(), only_views) && std::ranges::all_of(updates_, overwrites_fixed_places);
    if (updates_.empty() || (!is_repeatable && store_.is_small())) return store_;
    return {store_.target, store_.value, updates_, is_repeatable};
  }

 private:
  bool is_own(const torch::jit::Use& use) const {
    if (use.user == &stores_) return use.offset == position_;
    return std::ranges::count(updates_, use.user) > 0 &&
           (use.offset == 0 || (use.offset == 1 && view_written_back_by(*use.user) != nullptr));
  }

  std::vector<const Node*> other_readers() const {
    std::vector<const Node*> readers;
    for (const Value* value : old_values_) {
      for (const torch::jit::Use& use : value->uses()) {
        if (!is_own(use)) readers.push_back(top_level_reader(use));
      }
    }
    return readers;
  }

  const Node& stores_;
  size_t position_;
  Store store_;
  std::vector<Node*> updates_;
  Values old_values_;
};

bool outlives_its_store(const Node& stores, size_t position) {
  Values aliases;
  add_aliases(stores.input(position), stores, aliases);
  return std::ranges::any_of(aliases, [&](const Value* alias) {
    return std::ranges::any_of(alias->uses(), [&](const torch::jit::Use& use) {
      return use.user == &stores ? use.offset != position : use.user == stores.owningGraph()->return_node();
    });
  });
}

void update_in_place(Node& update, bool is_write_back) {
  Graph& graph = *update.owningGraph();
  const torch::jit::WithInsertPoint before(&update);
  std::vector<Value*> inputs = update.inputs().vec();
  if (!scatters_a_view(update)) {
    insert_like(update, c10::Symbol::fromQualString(op_name(update) + '_'), inputs);
  } else if (!is_write_back) {
    inputs.erase(inputs.begin() + 1);
    Value* view = insert_like(update, view_scattered_by(update), inputs);
    insert_like(update, c10::aten::copy_, {view, update.input(1), graph.insertConstant(false)});
  }
  update.output()->replaceAllUsesWith(update.input(0));
  update.destroy();
}

void replace_stores(Graph& graph, const std::vector<Value*>& pairs) {
  Node* old = tuple_of_stores(graph);
  const size_t position = graph.outputs().size() - 2;
  graph.eraseOutput(position);
  old->destroy();
  if (!pairs.empty()) graph.return_node()->insertInput(position, graph.appendNode(graph.createTuple(pairs))->output());
}

}  // namespace

size_t Store::bytes() const {
  const c10::ScalarType dtype = dtype_of(target).value_or(at::kFloat);
  return c10::multiply_integers(sizes_of(target).value_or(Sizes())) * c10::elementSize(dtype);
}

bool replaces_a_part(const Node& node) {
  static const OperatorNames replacing(
      "index_copy index_put index_add index_fill scatter scatter_add slice_scatter select_scatter");
  return replacing.has(node);
}

std::vector<Store> stores_of(Graph& graph) {
  std::vector<Store> stores;
  Node* tuple = tuple_of_stores(graph);
  for (size_t i = 0; tuple != nullptr && i < tuple->inputs().size(); i += 2)
    stores.push_back(StoreAnalysis(*tuple, i).run());
  return stores;
}

void keep_old_values(Graph& graph) {
  const std::vector<Store> stores = stores_of(graph);
  for (size_t i = 0; i < stores.size(); ++i) {
    Node& tuple = *tuple_of_stores(graph);
    if (stores[i].is_in_place() || !outlives_its_store(tuple, 2 * i)) continue;
    Value* target = stores[i].target;
    const torch::jit::WithInsertPoint after(target->node()->next());
    Value* old = graph.insert(c10::aten::clone, {target})->setType(target->type());
    target->replaceAllUsesAfterNodeWith(old->node(), old);
    tuple.replaceInput(2 * i, target);
  }
}

Program writing_in_place(const Program& program) {
  if (tuple_of_stores(*program.graph) == nullptr) return program;
  Program written = program.copy();
  Graph& graph = *written.graph;
  keep_old_values(graph);
  const std::vector<Store> stores = stores_of(graph);
  std::vector<std::pair<Node*, bool>> updates;
  for (const Store& store : stores) {
    for (Node* update : store.updates) updates.emplace_back(update, view_written_back_by(*update) != nullptr);
  }
  for (const auto& [update, is_write_back] : updates) update_in_place(*update, is_write_back);
  std::vector<Value*> left;
  for (size_t i = 0; i < stores.size(); ++i) {
    if (!stores[i].is_in_place()) left.insert(left.end(), {stores[i].target, tuple_of_stores(graph)->input(2 * i + 1)});
  }
  replace_stores(graph, left);
  return written;
}

Program with_inline_stores(const Program& program) {
  if (tuple_of_stores(*program.graph) == nullptr) return program;
  Program whole = program.copy();
  Graph& graph = *whole.graph;
  const std::vector<Value*> pairs = tuple_of_stores(graph)->inputs().vec();
  replace_stores(graph, {});
  for (size_t i = 0; i < pairs.size(); i += 2) graph.insert(c10::aten::copy_, {pairs[i], pairs[i + 1]});
  return whole;
}

}  // namespace mpsrun
