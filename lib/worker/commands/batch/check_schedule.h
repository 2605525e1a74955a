// Decides which items of a batch are compared with the CPU.
#pragma once

#include <set>

#include "commands/batch/novelty.h"

namespace mpsrun {

// What a device's choice of kernels follows, and so its faults. The inputs' shapes and the graph decide all strides.
struct CallShape {
  CallShape(const Stack& inputs, bool has_plan);

  std::string key;
  int64_t values = 0;  // In the inputs.
};

class CheckSchedule {
 public:
  // `started` is when the worker did.
  CheckSchedule(int64_t period, double started);

  // Asked once for each item. The first few have their turn, and then one in each period.
  bool is_turn_of(const BoundItem& item);

  // Once the device has been wrong, no unchecked result is trusted.
  void note_mismatch() { has_differed_ = true; }
  bool has_differed() const { return has_differed_; }

  // Whether the item needs a check, whatever that costs.
  bool is_in_doubt(const BoundItem& item) const;

  // Whether no call of this shape has been checked, and there is time for it. If there is none, a later call may be.
  bool has_time_for_new(const CallShape& shape);

  // The same for the check of each kernel, which costs more. Its price is known only after the first.
  bool has_time_for_kernels(const BoundItem& item, const CallShape& shape) const;
  bool has_checked_kernels() const { return kernel_seconds_per_value_.has_value(); }

  // `seconds` count against the time for checks, and are 0 for one that had its turn.
  void note_check(const BoundItem& item, const CallShape& shape, double seconds);
  void note_check_of_kernels(const CallShape& shape, double seconds, bool found_fault);

  // Whether the CPU runs the next item of a carried state too. Once it has left one out, it cannot catch up.
  bool has_time_to_follow() const;
  void note_following(double seconds, int64_t items);
  int64_t items_followed() const { return items_followed_; }

  size_t unchecked_shapes() const { return waiting_.size(); }

 private:
  double seconds_allowed() const;
  double seconds_left() const { return seconds_allowed() - seconds_spent_; }

  int64_t period_;
  double start_;
  double seconds_spent_ = 0;
  double last_seconds_ = 0;
  std::optional<double> kernel_seconds_per_value_;
  int64_t items_seen_ = 0;
  int64_t items_followed_ = 0;
  double seconds_following_ = 0;
  bool has_differed_ = false;
  bool has_met_wrong_kernel_ = false;
  Novelty novelty_;

  // Hashes of keys, which keep a batch small in which every item has another shape.
  std::set<size_t> checked_;
  std::set<size_t> glimpsed_;  // Checked, but with outputs that were all zero.
  std::set<size_t> with_checked_kernels_;
  std::set<size_t> waiting_;
};

}  // namespace mpsrun
