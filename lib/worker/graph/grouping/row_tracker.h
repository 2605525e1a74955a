// Follows the items' rows through the operators of a group's run, beside the run of one item alone.
#pragma once

#include <map>

#include "graph/grouping/row_rules.h"

namespace mpsrun {

// Why items cannot be shown to be independent.
class Obstacle : public std::runtime_error {
 public:
  // `reason` follows the name of the node, if there is one.
  Obstacle(const Node* node, const std::string& reason, bool failure = false);

  std::string op;
  std::string where;
  bool is_failure;  // A run threw, which a bad item can cause too.
};

// A tensor either has rows, or no item's values went into it.
//
// For one with rows, each item's part is what that item alone would have there. That holds for the inputs, and each
// rule keeps it. One without rows is the same for any items of this signature, so it is enough to look at its values
// where it meets rows. Plain values never depend on an item's, since no rule lets an operator return one.
class RowTracker {
 public:
  explicit RowTracker(int64_t count) : count_(count) {}

  // These throw Obstacle.
  void add_input(const TensorPair& input);
  std::optional<Rows> rows_of(const TensorPair& pair, const Node* reader) const;

  // Runs the node on both stacks, which then hold its results.
  void run(Node& node, Stack& alone, Stack& grouped);

 private:
  struct Tracked {
    // While they are held, no other tensor gets these addresses.
    c10::weak_intrusive_ptr<c10::TensorImpl, c10::UndefinedTensorImpl> alone;
    c10::weak_intrusive_ptr<c10::TensorImpl, c10::UndefinedTensorImpl> grouped;
    Rows rows;
  };

  void track(const TensorPair& pair, Rows rows);
  bool has_rows(const at::Tensor& tensor) const { return with_rows_.contains(tensor.unsafeGetTensorImpl()); }
  bool reads_rows(const Node& node, const Stack& arguments) const;
  std::vector<Operand> operands_of(const Node& node, const Stack& alone, const Stack& grouped) const;
  void require_safe_writes(const TrackedCall& call) const;
  void require_rows_apart(const TrackedCall& call, const Operand& leader) const;
  void track_result(const TrackedCall& call, const TensorPair& result, int64_t run);
  std::optional<int64_t> run_after_reshape(const Operand& source, const TensorPair& result) const;

  int64_t count_;
  std::map<std::pair<const void*, const void*>, Tracked> tracked_;
  std::set<const void*> with_rows_;

  // Memory that two tensors share in one run and not in the other, as after a reshape that has to copy.
  std::map<const void*, c10::weak_intrusive_ptr<c10::StorageImpl>> shared_unequally_;
};

}  // namespace mpsrun
