#include "graph/grouping/row_tracker.h"

#include "base/text.h"
#include "data/tensor/nested.h"
#include "data/tensor/storage.h"
#include "graph/ir/operator_kinds.h"
#include "graph/ir/source_lines.h"
#include "graph/runtime/evaluate.h"
#include "graph/runtime/exceptions.h"

namespace mpsrun {
namespace {

constexpr const char* unknown = "is not known to keep the items' rows apart";
constexpr const char* mixes = "works across the dimension that holds the items";
constexpr const char* takes_size = "is given something that depends on the size of the group";

bool is_same_plain_value(const c10::IValue& a, const c10::IValue& b) {
  return a.isObject() ? a.is(b) : exact_text(a) == exact_text(b);
}

bool expands(const Node& node) {
  static const OperatorNames names("expand expand_as broadcast_to");
  return names.has(node);
}

void require_same_settings(const Node& node, const Stack& alone, const Stack& grouped) {
  for (size_t i = 0; i < alone.size(); ++i) {
    const bool is_size = expands(node) && alone[i].isIntList();
    if (!is_size && tensors_in(alone[i]).empty() && !is_same_plain_value(alone[i], grouped[i]))
      throw Obstacle(&node, takes_size);
  }
}

void run_both(Node& node, Stack& alone, Stack& grouped) {
  for (Stack* stack : {&alone, &grouped}) {
    try {
      evaluate(node, *stack);
    } catch (const std::exception& error) {
      if (is_out_of_memory(error)) throw;
      throw Obstacle(&node, "fails in a group: " + explain_exception(error).message, true);
    }
  }
}

// Other code may keep state or draw random numbers unseen.
bool is_libtorchs_own(const Node& node) {
  return ((node.kind().is_aten() || node.kind().is_prim()) && node.kind() != c10::prim::CallMethod &&
          node.kind() != c10::prim::fork) ||
         op_name(node).starts_with("quantized::") || is_packed_layer(node);
}

// cat skips a tensor of shape [0], which caches start with.
bool is_skipped(const Operand& operand) {
  return !operand.rows && operand.tensors.alone.numel() == 0 && is_shared(operand.tensors);
}

// Alone, the operator sees a lower rank. That must change neither how operands line up, nor the dtype of the
// arithmetic.
bool tolerates_new_dimension(const TrackedCall& call, const Operand& leader) {
  return std::ranges::all_of(call.operands, [&](const Operand& other) {
    return other.tensors.grouped.dim() <= leader.tensors.grouped.dim() &&
           (leader.tensors.alone.dim() > 0 || other.tensors.alone.dtype() == leader.tensors.alone.dtype());
  });
}

int64_t elements_after(const at::Tensor& tensor, int64_t dim) {
  return c10::multiply_integers(tensor.sizes().slice(dim + 1));
}

}  // namespace

Obstacle::Obstacle(const Node* node, const std::string& reason, bool failure)
    : std::runtime_error(node ? concat(op_name(*node), ' ', reason) : reason),
      op(node ? op_name(*node) : ""),
      where(node ? where_of(*node) : ""),
      is_failure(failure) {}

void RowTracker::track(const TensorPair& pair, Rows rows) {
  using Weak = decltype(Tracked::alone);
  const std::pair<const void*, const void*> key{pair.alone.unsafeGetTensorImpl(), pair.grouped.unsafeGetTensorImpl()};
  tracked_.insert_or_assign(key,
                            Tracked{Weak(pair.alone.getIntrusivePtr()), Weak(pair.grouped.getIntrusivePtr()), rows});
  with_rows_.insert({key.first, key.second});
}

void RowTracker::add_input(const TensorPair& input) {
  if (grown_dimension(input, count_) != 0) throw Obstacle(nullptr, "an input has no rows");
  track(input, {0, input.grouped.size(0) / count_});
}

std::optional<Rows> RowTracker::rows_of(const TensorPair& pair, const Node* reader) const {
  const auto found = tracked_.find({pair.alone.unsafeGetTensorImpl(), pair.grouped.unsafeGetTensorImpl()});
  if (found != tracked_.end()) return found->second.rows;
  if (has_rows(pair.alone) || has_rows(pair.grouped))
    throw Obstacle(reader, reader ? takes_size : "an output depends on the size of the group");
  return std::nullopt;
}

bool RowTracker::reads_rows(const Node& node, const Stack& arguments) const {
  for (size_t i = 0; i < arguments.size(); ++i) {
    const auto is_rows = [&](const at::Tensor& tensor) { return has_rows(tensor); };
    if (std::ranges::any_of(tensors_in(arguments[i]), is_rows) && reads_values_of(node, i)) return true;
  }
  return false;
}

std::vector<Operand> RowTracker::operands_of(const Node& node, const Stack& alone, const Stack& grouped) const {
  std::vector<Operand> operands;
  for (size_t i = 0; i < alone.size(); ++i) {
    const std::vector<at::Tensor> own = tensors_in(alone[i]);
    const std::vector<at::Tensor> joined = tensors_in(grouped[i]);
    if (own.size() != joined.size()) throw Obstacle(&node, takes_size);
    for (size_t j = 0; j < own.size() && reads_values_of(node, i); ++j)
      operands.push_back({i, {own[j], joined[j]}, rows_of({own[j], joined[j]}, &node)});
  }
  return operands;
}

void RowTracker::require_safe_writes(const TrackedCall& call) const {
  for (const Operand& target : call.operands) {
    if (!writes_to_input(call.node, target.argument)) continue;
    if (is_view(call.node)) throw Obstacle(&call.node, unknown);
    const auto& [alone, grouped] = target.tensors;
    // Other views of it would get rows without being tracked.
    const bool has_other_views = alone.storage().use_count() > 1 || grouped.storage().use_count() > 1;
    if (target.rows ? shared_unequally_.contains(storage_of(grouped)) : has_other_views)
      throw Obstacle(&call.node, "writes to memory that other tensors share");
  }
}

void RowTracker::require_rows_apart(const TrackedCall& call, const Operand& leader) const {
  const Rows rows = leader.rows.value_or(Rows());
  const std::optional<RowRule> rule = row_rule_for(call, count_);
  if (!rule) throw Obstacle(&call.node, unknown);
  const int label = rule->axes[&leader - call.operands.data()].at(rows.dim);
  if (label == mixed_axis) throw Obstacle(&call.node, mixes);
  const int64_t size = leader.tensors.grouped.size(rows.dim);
  for (size_t i = 0; i < call.operands.size(); ++i) {
    const Operand& operand = call.operands[i];
    if (i == rule->row_counter || is_skipped(operand)) continue;
    const Axes& axes = rule->axes[i];
    const int64_t dim = std::ranges::find(axes, label) - axes.begin();
    const int64_t own_size = dim < std::ssize(axes) ? operand.tensors.grouped.size(dim) : 0;
    if (operand.rows) {
      const bool is_in_step = operand.rows->dim == dim && operand.rows->run == rows.run && own_size == size;
      if (!is_in_step || (has_new_dimension(operand.tensors) && !tolerates_new_dimension(call, operand)))
        throw Obstacle(&call.node, mixes);
      continue;
    }
    const bool serves_all_rows = dim == std::ssize(axes) || (own_size == 1 && rule->broadcasts);
    const bool fits = serves_all_rows ? is_shared(operand.tensors)
                                      : own_size == size && is_repeated(operand.tensors, {dim, rows.run}, count_);
    if (!fits) throw Obstacle(&call.node, "is given a tensor that is not the same for each item of a group");
  }
}

// The items take turns after the same number of elements as before.
std::optional<int64_t> RowTracker::run_after_reshape(const Operand& source, const TensorPair& result) const {
  const auto dim = grown_dimension(result, count_);
  if (!dim || !source.rows || source.tensors.grouped.numel() == 0) return std::nullopt;
  const int64_t turn = source.rows->run * elements_after(source.tensors.grouped, source.rows->dim);
  const int64_t entry = elements_after(result.grouped, *dim);
  if (turn % entry != 0 || (result.grouped.size(*dim) / count_) % (turn / entry) != 0) return std::nullopt;
  return turn / entry;
}

void RowTracker::track_result(const TrackedCall& call, const TensorPair& result, int64_t run) {
  const std::optional<int64_t> dim = grown_dimension(result, count_);
  if (!dim || (result.grouped.size(*dim) / count_) % run != 0) throw Obstacle(&call.node, mixes);
  for (const Operand& operand : call.operands) {
    const auto& [alone, grouped] = operand.tensors;
    if (!operand.rows) continue;
    if (expands(call.node) && result.grouped.dim() - *dim != grouped.dim() - operand.rows->dim)
      throw Obstacle(&call.node, takes_size);
    if (!alone.has_storage() || !result.alone.has_storage() ||
        alone.is_alias_of(result.alone) == grouped.is_alias_of(result.grouped))
      continue;
    for (const at::Tensor& tensor : {grouped, result.grouped})
      shared_unequally_.try_emplace(storage_of(tensor), tensor.storage().getWeakStorageImpl());
  }
  track(result, {*dim, run});
}

void RowTracker::run(Node& node, Stack& alone, Stack& grouped) {
  if (draws_random_numbers(node, grouped)) throw Obstacle(&node, "draws random numbers, and each item has its own");
  if (!is_libtorchs_own(node)) throw Obstacle(&node, unknown);
  if (only_passes_values_on(node) || (!reads_rows(node, alone) && !reads_rows(node, grouped))) {
    run_both(node, alone, grouped);
    return;
  }
  if (!is_operator(node)) throw Obstacle(&node, unknown);
  if (!std::ranges::all_of(node.outputs(), [](const Value* result) { return can_hold_tensors(result->type()); }))
    throw Obstacle(&node, "makes one plain value of all the items' values");

  const Stack alone_arguments = alone;
  const Stack arguments = grouped;
  const TrackedCall call{node, arguments, operands_of(node, alone, grouped)};
  const Operand& leader =
      *std::ranges::find_if(call.operands, [](const Operand& operand) { return operand.rows.has_value(); });
  require_safe_writes(call);
  if (may_only_reshape(node)) {
    run_both(node, alone, grouped);
    const TensorPair result{alone.front().toTensor(), grouped.front().toTensor()};
    const auto& [source_alone, source] = call.operands.front().tensors;
    if (call.operands.size() == 1 && source.dtype() == result.grouped.dtype() &&
        source.numel() == result.grouped.numel() && source_alone.numel() == result.alone.numel() &&
        source.numel() > 0) {
      const std::optional<int64_t> run = run_after_reshape(leader, result);
      if (!run) throw Obstacle(&node, "spreads the items' rows over other dimensions");
      track_result(call, result, *run);
      return;
    }
    alone = alone_arguments;
    grouped = arguments;
  }
  require_rows_apart(call, leader);
  require_same_settings(node, alone, grouped);
  run_both(node, alone, grouped);
  const std::vector<at::Tensor> own = tensors_in(alone);
  const std::vector<at::Tensor> joined = tensors_in(grouped);
  if (own.size() != joined.size()) throw Obstacle(&node, mixes);
  for (size_t i = 0; i < own.size(); ++i) track_result(call, {own[i], joined[i]}, leader.rows.value_or(Rows()).run);
}

}  // namespace mpsrun
