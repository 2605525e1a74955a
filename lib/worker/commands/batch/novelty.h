// What the checked items of a batch have shown, and whether another item goes beyond it.
#pragma once

#include <map>
#include <set>

#include "commands/batch/bound_item.h"

namespace mpsrun {

// The members take an item that has run.
class Novelty {
 public:
  // Its padded length, the size of its inputs, its path through the graph, or its NaN and infinities.
  bool is_new(const BoundItem& item) const;
  bool has_new_path(const BoundItem& item) const;

  void note_check(const BoundItem& item);

 private:
  bool has_far_larger_input(const BoundItem& item) const;

  std::set<int64_t> padded_lengths_;
  std::map<size_t, double> magnitudes_;  // The largest of each input.
  Paths paths_;
  std::set<std::string> masked_outputs_;  // Those that have had -inf.

  // The places of NaN and +inf, for as long as all checked items have had the same.
  std::optional<std::string> usual_gaps_;
};

}  // namespace mpsrun
