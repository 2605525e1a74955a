#include "graph/plan/functionalize.h"

#include "graph/ir/operator_kinds.h"
#include "graph/plan/builder.h"
#include "graph/plan/shape_rules.h"
#include "graph/plan/stores.h"
#include "graph/runtime/evaluate.h"

namespace mpsrun {
namespace {

struct NoPureForm : std::exception {};

void require_pure_form(bool exists) {
  if (!exists) throw NoPureForm();
}

bool mutates(const Node* node) { return node->maybeSchema() != nullptr && node->schema().is_mutable(); }

bool mutates_only_its_first_tensor(const Node& node) {
  if (!is_operator(node) || !node.kind().is_aten() || node.outputs().size() != 1) return false;
  for (size_t i = 0; i < node.inputs().size(); ++i) {
    if (writes_to_input(node, i) != (i == 0)) return false;
  }
  return is_tensor(node.input(0)) && !node.isNondeterministic();
}

// Batch norm updates its statistics although its schema does not say so. An assigned tensor would outlive the call as
// an alias or a constant, which a later call may write to.
bool hides_a_mutation(const Node* node) {
  const Value* statistics = named_input(*node, "running_mean");
  if (statistics != nullptr && !statistics->mustBeNone() && !constant_tensor(statistics)) return true;
  if (node->kind() == c10::prim::SetAttr && can_hold_tensors(node->input(1)->type())) return true;
  return node->owningBlock() != node->owningGraph()->block() && (is_attribute_access(*node) || mutates(node));
}

// These are views whatever the strides are, unlike a reshape.
bool is_always_a_view(const Node& node) {
  static const OperatorNames views(
      "slice select narrow transpose t permute unsqueeze squeeze view view_as unflatten expand expand_as alias detach");
  return views.has(node) && node.outputs().size() == 1;
}

// Nothing if the node is no cast, or the graph does not tell.
std::optional<bool> casts_to_a_copy(const Node& node) {
  if (!is_plain(&node, c10::aten::to) && !is_plain(&node, c10::aten::type_as)) return std::nullopt;
  const at::TensorOptions before = options_of(node.input(0));
  const at::TensorOptions after = options_of(node.output());
  if (before.dtype() != after.dtype() || before.device() != after.device()) return true;
  const Value* format = named_input(node, "memory_format");
  if (format != nullptr && !format->mustBeNone()) return std::nullopt;
  const Value* copy = named_input(node, "copy");
  return copy != nullptr ? torch::jit::constant_as<bool>(copy) : false;
}

bool takes_fixed_items(const Node& node) {
  static const OperatorNames taking("GetAttr ListUnpack TupleUnpack TupleIndex __getitem__");
  const auto is_constant = [](const Value* key) { return key->node()->kind() == c10::prim::Constant; };
  return taking.has(node) && std::ranges::all_of(node.inputs().slice(1), is_constant) &&
         std::ranges::any_of(node.outputs(), [](const Value* item) {
           return can_hold_tensors(item->type()) || item->type()->cast<c10::ClassType>() != nullptr;
         });
}

// A tensor that owns its memory is a root: an input, an attribute, or a new result. A write gives a root its next
// version, and each view of it is made again from that when it is next read.
class Functionalizer {
 public:
  explicit Functionalizer(Graph& graph) : graph_(graph) {}

  std::vector<size_t> run(const Stack& arguments) {
    for (Value* input : graph_.inputs()) note_argument(input, arguments[input->offset()]);
    for (Node* node : top_nodes(graph_)) {
      if (!takes_from_argument(*node)) visit(*node);
    }
    visit(*graph_.return_node());
    std::vector<size_t> partial_stores = add_stores();
    for (Node* writer : std::views::reverse(writers_)) {
      writer->output()->replaceAllUsesWith(writer->input(0));  // Only views that nothing reads are left.
      writer->destroy();
    }
    turn_views_into_reshapes();
    return partial_stores;
  }

 private:
  struct Version {
    Value* value = nullptr;
    int64_t time = 0;
    bool is_partial = true;
  };

  struct Alias {
    std::set<Value*> roots;
    Value* base = nullptr;  // Null if it is not known how it relates to them.
    bool is_base_itself = false;
    Version latest;
  };

  // Each tensor of the state or the inputs gets one value, however often and under whichever name the graph takes it.
  void note_argument(Value* value, const c10::IValue& held) {
    arguments_[value] = held;
    if (!is_tensor(value)) return;
    Value* first = first_reads_.emplace(held.internalToPointer(), value).first->second;
    if (first != value) value->replaceAllUsesWith(first);
  }

  bool takes_from_argument(Node& node) {
    if (!takes_fixed_items(node) || !arguments_.contains(node.input(0))) return false;
    Stack stack{arguments_.at(node.input(0))};
    for (const Value* key : node.inputs().slice(1)) stack.push_back(torch::jit::toIValue(key).value_or(c10::IValue()));
    evaluate(node, stack);
    for (Value* item : node.outputs()) note_argument(item, stack[item->offset()]);
    return true;
  }

  void visit(Node& node) {
    const torch::jit::WithInsertPoint before(&node);
    const std::vector<Value*> read = values_read_by(node);
    for (const Value* value : read) {
      if (!arguments_.contains(value) || is_tensor(value) || is_attribute_access(node)) continue;
      for (const at::Tensor& item : tensors_in(arguments_.at(value))) read_unseen_.insert(item.unsafeGetTensorImpl());
    }
    read_latest_versions(node);
    if (mutates(&node)) {
      write(node, read.front());
    } else if (!makes_new_tensors(node) && casts_to_a_copy(node) != true) {
      note_aliases(node, read);
    }
  }

  void read_latest_versions(Node& node) {
    for (size_t i = 0; i < node.inputs().size(); ++i) node.replaceInput(i, latest(node.input(i)));
    for (Block* block : node.blocks()) {
      for (Node* inner : block->nodes()) read_latest_versions(*inner);
      read_latest_versions(*block->return_node());
    }
  }

  std::set<Value*> roots_of(Value* value) const {
    return aliases_.contains(value) ? aliases_.at(value).roots : std::set{value};
  }

  void note_aliases(Node& node, std::vector<Value*> read) {
    Alias alias{.roots = {}, .is_base_itself = casts_to_a_copy(node) == false, .latest = {}};
    if (alias.is_base_itself || is_always_a_view(node)) {
      alias.base = read.front();
      read.resize(1);
    }
    for (Value* value : read) {
      if (can_hold_tensors(value->type())) alias.roots.merge(roots_of(value));
    }
    for (Value* result : node.outputs()) {
      alias.latest = {result, time_};
      if (can_hold_tensors(result->type())) aliases_[result] = alias;
    }
  }

  Value* latest(Value* value) {
    if (!aliases_.contains(value)) return versions_.contains(value) ? versions_.at(value).value : value;
    Alias& alias = aliases_.at(value);
    const auto is_newer = [&](Value* root) {
      return versions_.contains(root) && versions_.at(root).time > alias.latest.time;
    };
    if (std::ranges::none_of(alias.roots, is_newer)) return alias.latest.value;
    require_pure_form(alias.base != nullptr);
    Value* made = latest(alias.base);
    if (!alias.is_base_itself) {
      Node* view = graph_.insertNode(graph_.createClone(value->node(), [](Value* input) { return input; }));
      view->replaceInput(0, made);
      made = view->output();
    }
    alias.latest = {made, time_};
    return made;
  }

  void write(Node& writer, Value* target) {
    require_pure_form(mutates_only_its_first_tensor(writer) && sizes_of(target).has_value());
    Value* updated = insert_pure_form(writer, target);
    aliases_[writer.output()] = {roots_of(target), target, true, {nullptr, time_}};
    write_back(writer, target, {updated, ++time_, replaces_a_part(writer)});
    writers_.push_back(&writer);
  }

  Value* insert_pure_form(Node& writer, const Value* target) {
    static const OperatorNames overwriting("copy fill zero masked_fill");
    require_pure_form(overwriting.has(writer) || replaces_a_part(writer) || is_pointwise(writer));
    Value* source = writer.kind() == c10::aten::copy_ ? writer.input(1) : nullptr;
    const bool is_like_target = source != nullptr && sizes_of(source) == sizes_of(target) &&
                                options_of(source).dtype() == options_of(target).dtype() &&
                                options_of(source).device() == options_of(target).device();
    if (is_like_target) return source;
    Value* result = insert_like(writer, c10::Symbol::aten(OperatorNames::plain_name(writer)), writer.inputs());
    require_pure_form(result->node()->maybeSchema() != nullptr && !mutates(result->node()));
    const auto dtype = static_cast<int64_t>(options_of(target).dtype().toScalarType());
    return graph_.insert(c10::aten::to, {result, dtype}, {}, writer.sourceRange());
  }

  void write_back(Node& writer, Value* target, Version version) {
    for (; aliases_.contains(target); target = aliases_.at(target).base) {
      const Alias& alias = aliases_.at(target);
      require_pure_form(alias.base != nullptr);
      if (!alias.is_base_itself) version = with_view_replaced(writer, *target->node(), alias.base, version);
    }
    require_pure_form(target->node()->kind() != c10::prim::Constant);
    if (!versions_.contains(target) && arguments_.contains(target)) stored_.push_back(target);
    version.is_partial = version.is_partial && (!versions_.contains(target) || versions_.at(target).is_partial);
    versions_[target] = version;
  }

  // The base's next version, in which this view of it has these values.
  Version with_view_replaced(Node& writer, Node& view, Value* base, Version version) {
    static const OperatorNames keep_order("slice narrow unsqueeze squeeze view view_as unflatten expand alias detach");
    require_pure_form(sizes_of(base) && sizes_of(view.output()) && dtype_of(base) == dtype_of(view.output()));
    const Sizes sizes = fixed_sizes(base);
    const bool covers_all = c10::multiply_integers(sizes) == c10::multiply_integers(fixed_sizes(view.output()));
    std::vector<Value*> inputs = view.inputs().vec();
    if (covers_all && keep_order.has(view)) {
      version.value = insert_like(writer, c10::aten::reshape, {version.value, graph_.insertConstant(sizes)});
    } else if (view.kind() == c10::aten::transpose || view.kind() == c10::aten::t) {
      inputs.front() = version.value;
      version.value = insert_like(writer, view.kind(), inputs);
    } else {
      const bool is_slice = view.kind() == c10::aten::slice;
      require_pure_form(is_slice || view.kind() == c10::aten::select);
      inputs.front() = version.value;
      inputs.insert(inputs.begin(), latest(base));
      version.value = insert_like(writer, is_slice ? c10::aten::slice_scatter : c10::aten::select_scatter, inputs);
      version.is_partial = true;
    }
    require_pure_form(version.value->node()->maybeSchema() != nullptr);
    return version;
  }

  // A pure update may give its result other strides.
  void turn_views_into_reshapes() {
    for (Node* node : top_nodes(graph_)) {
      const bool takes_sizes = node->kind() == c10::aten::view && node->input(1)->type()->cast<c10::ListType>();
      if (!takes_sizes && node->kind() != c10::aten::view_as) continue;
      const torch::jit::WithInsertPoint before(node);
      node->output()->replaceAllUsesWith(
          insert_like(*node, takes_sizes ? c10::aten::reshape : c10::aten::reshape_as, node->inputs()));
      node->destroy();
    }
  }

  std::vector<size_t> add_stores() {
    require_pure_form(!stored_.empty());
    std::vector<Value*> pairs;
    std::vector<size_t> partial;
    for (Value* target : stored_) {
      require_pure_form(!read_unseen_.contains(arguments_.at(target).internalToPointer()));
      if (versions_.at(target).is_partial) partial.push_back(pairs.size() / 2);
      pairs.insert(pairs.end(), {target, versions_.at(target).value});
    }
    graph_.return_node()->insertInput(0, graph_.appendNode(graph_.createTuple(pairs))->output());
    return partial;
  }

  Graph& graph_;
  std::unordered_map<const Value*, c10::IValue> arguments_;  // What comes from the state or the inputs.
  std::map<const void*, Value*> first_reads_;
  std::set<const void*> read_unseen_;  // The tensors of containers that something reads as a whole.
  std::unordered_map<const Value*, Alias> aliases_;
  std::unordered_map<const Value*, Version> versions_;  // Of the roots that were written.
  std::vector<Value*> stored_;
  std::vector<Node*> writers_;
  int64_t time_ = 0;  // Counts the writes.
};

}  // namespace

bool may_be_functionalized(Graph& graph) {
  std::vector<Node*> writers = all_nodes(graph);
  std::erase_if(writers, std::not_fn(mutates));
  return !writers.empty() && std::ranges::all_of(writers, [](const Node* node) { return is_operator(*node); });
}

std::optional<std::vector<size_t>> functionalize(Graph& graph, const Stack& arguments) {
  const std::vector<Node*> nodes = all_nodes(graph);
  if (std::ranges::any_of(nodes, hides_a_mutation) || std::ranges::any_of(nodes, reads_layout)) return std::nullopt;
  try {
    return Functionalizer(graph).run(arguments);
  } catch (const NoPureForm&) {
    return std::nullopt;
  }
}

}  // namespace mpsrun
