#include "engine/mlx/region_graph.h"

#include "base/clock.h"
#include "data/tensor/dtype.h"
#include "engine/mlx/node_roles.h"
#include "engine/mlx/state_order.h"
#include "graph/plan/shape_rules.h"
#include "graph/plan/stores.h"
#include "graph/runtime/evaluate.h"
#include "graph/runtime/paths.h"

namespace mpsrun {
namespace {

bool has_float64(const Stack& values, int64_t least_rank) {
  return std::ranges::any_of(tensors_in(values), [&](const at::Tensor& tensor) {
    return is_float64(tensor.scalar_type()) && tensor.dim() >= least_rank;
  });
}

}  // namespace

RegionGraph::RegionGraph(const Program& program, const MlxTarget& mlx, FallbackJudge judge)
    : graph_(program.graph->copy()), mlx_(mlx), judge_(std::move(judge)) {
  keep_old_values(*graph_);
  move_state_outwards(graph_);
  facts_ = {written_in_call(graph_), last_reads(*graph_), depends_on_layout(graph_)};
  const auto is_object = [](const Value* value) { return value->type()->kind() == c10::TypeKind::ClassType; };
  facts_.keeps_arrays = !facts_.depends_on_layout && std::ranges::all_of(facts_.written, is_object);
  for (const Store& store : stores_of(*graph_)) {
    defers_stores_ = true;
    has_repeatable_stores_ &= store.is_repeatable;
    if (store.is_in_place() && facts_.keeps_arrays) facts_.donated[store.value] = store.target;
  }
}

void RegionGraph::run(Stack& stack) {
  parts_.clear();
  unjudged_.clear();
  undonated_bytes_ = 0;
  CallValues values;
  stack = run_block(*graph_->block(), std::move(stack), values);
  if (unjudged_.empty()) return;
  judge_(unjudged_);
  for (const Fallback& fallback : unjudged_) accepted_.insert(fallback.node);
}

Stack RegionGraph::run_block(Block& block, Stack inputs, CallValues& values) {
  if (block.owningNode() != nullptr) note_block(block);
  values.set(block.inputs(), std::move(inputs));
  for (Node* node = block.nodes().front(); node != block.return_node(); node = node->next()) {
    if (node->kind() == c10::prim::Constant) continue;
    const MlxRegion& region = region_from(*node, values);
    if (region.nodes.empty()) {
      run_on_host(*node, region.objection, values);
    } else {
      run_region(region, values);
      node = region.nodes.back();
    }
  }
  return values.at(block.outputs());
}

Stack RegionGraph::run_loop(Node& loop, CallValues& values) {
  const int64_t most_trips = values.at(loop.input(0)).toInt();
  // Whether to go on, and then the carried values.
  Stack carried = values.at(loop.inputs().slice(1));
  for (int64_t trip = 0; trip < most_trips && carried.front().toBool(); ++trip) {
    carried.front() = trip;
    carried = run_block(*loop.blocks()[0], std::move(carried), values);
  }
  carried.erase(carried.begin());
  return carried;
}

void RegionGraph::run_on_host(Node& node, const std::string& objection, CallValues& values) {
  Stack results;
  if (node.kind() == c10::prim::If) {
    results = run_block(*node.blocks()[values.at(node.input()).toBool() ? 0 : 1], {}, values);
  } else if (node.kind() == c10::prim::Loop) {
    results = run_loop(node, values);
  } else if (node.kind() == c10::prim::GetAttr) {
    results = {values.at(node.input()).toObjectRef().getAttr(node.s(c10::attr::name))};
  } else if (node.kind() == c10::prim::SetAttr) {
    values.at(node.input(0)).toObject()->setAttr(node.s(c10::attr::name), values.at(node.input(1)));
  } else {
    Stack arguments = values.at(values_read_by(node));
    for (c10::IValue& argument : arguments) {
      if (!argument.isObject()) argument = moved_to_host({argument}).front();
    }
    results = arguments;
    const double ms = time_once([&] { evaluate(node, results); });
    note_results(node, results);
    const bool is_fallback = has_computed(node, arguments, results);
    if (is_operator(node))
      parts_.push_back({.node = &node, .is_fallback = is_fallback, .kernels = is_fallback ? 1 : 0, .ms = ms});
    if (is_fallback && !accepted_.contains(&node) && std::ranges::count(unjudged_, &node, &Fallback::node) == 0)
      unjudged_.push_back({&node, objection, has_float64(arguments, 1), has_float64(results, 0)});
  }
  values.set(node.outputs(), std::move(results));
  forget_after(node, values);
}

void RegionGraph::run_region(const MlxRegion& region, CallValues& values) {
  const double ms = time_once([&] { undonated_bytes_ += region.run(values, mlx_); });
  for (const Value* value : region.last_reads) values.erase(value);
  if (!region.function) return;
  parts_.push_back({.node = region.nodes.front(),
                    .is_region = true,
                    .operators = region.operators,
                    .kernels = region.function->primitives(),
                    .ms = ms});
}

const MlxRegion& RegionGraph::region_from(Node& first, const CallValues& values) {
  std::deque<MlxRegion>& known = regions_[&first];
  for (const MlxRegion& region : known) {
    if (region.signature == region_signature(values.at(region.reads))) return region;
  }
  if (known.size() == most_compiled_shapes) known.pop_back();
  return known.emplace_front(trace_region(first, *first.owningBlock()->return_node(), values, facts_, mlx_));
}

void RegionGraph::forget_after(const Node& node, CallValues& values) const {
  if (!facts_.dying.contains(&node)) return;
  for (const Value* value : facts_.dying.at(&node)) values.erase(value);
}

}  // namespace mpsrun
