// Runs items on the device, one at a time, and checks some of them against the CPU.
#pragma once

#include <span>

#include "commands/batch/item_checker.h"
#include "graph/grouping/independence.h"
#include "session/session.h"

namespace mpsrun {

// An item that fails on the device runs on the CPU too, which tells a bad item from a bad device.
class ItemRunner {
 public:
  ItemRunner(LoadedModel& model, CpuReference& reference, const Program& frozen, const Device& device, const Job& job,
             Context& context);

  // Leaves the outputs or an error in `item`. Throws BadInput if a flag names an output that the first item lacks.
  void run(BoundItem& item);

  // Makes the model ready for this item, without an answer. Returns false if that fails.
  bool prepare_for(const BoundItem& item);

  // Why the file is not made for a group of this many such items, if it says so.
  std::optional<Problem> objection_to_group(const BoundItem& item, size_t count) const;

  // For items like one that was prepared for. Throws Obstacle, or what the device throws when it is out of memory.
  Proof prove(GroupCall call);

  // One call from the saved state, for a group that was proved. Throws what the device throws.
  Leaves run_joined(const Stack& inputs, bool is_padded);

  // Checks those of a group's items that are due. Returns false if one gives the CPU's outputs alone, and did not here.
  bool check_group(std::span<BoundItem> items, const Stack& joined, const Sharing& sharing);

  // Puts what the session has found since the last time into the report.
  void report_findings();

  // Reports what is known only after the last item.
  void finish();

  bool has_given_up_padding() const { return has_given_up_padding_; }

  // Whether two results for one item agree.
  bool agree(const Leaves& a, const Leaves& b) const { return session_.agree(a, b); }

 private:
  void run_as_bound(BoundItem& item);
  void run_from_saved_state(BoundItem& item, Route route);
  void run_from_carried_state(BoundItem& item, Route route);
  Reference run_on_following_cpu(const BoundItem& item);
  void catch_up_with_failed_items();
  std::optional<Leaves> follow_on_cpu(const BoundItem& item);
  Comparison compare_with_followed(const BoundItem& item, const std::optional<Leaves>& followed) const;
  void weigh_with_followed(const BoundItem& item, const std::optional<Leaves>& followed, Verdict& of_step);
  Verdict judge_step(BoundItem& item, const c10::IValue& state, const CallShape& shape, std::optional<double> started);
  void conclude_step(BoundItem& item, const Verdict& verdict);
  void judge_repeat(BoundItem& item, const CallShape& shape);
  Leaves run_on_device(BoundItem& item, Route route);
  bool check(BoundItem& item, const Reference& reference, const DeviceCall& made, std::optional<double> started);
  void give_up_padding();

  LoadedModel& model_;
  const Job& job_;
  const Device& device_;
  Context& context_;
  bool stateful_;
  bool carries_state_;
  ItemChecker checker_;
  Session session_;
  State state_;  // Only a carried one.
  // The pieces and seeds of items that have failed on the CPU since the device's last call.
  std::vector<std::pair<std::vector<Stack>, uint64_t>> failed_items_;
  bool cpu_follows_state_ = true;
  bool has_doubt_about_state_ = false;
  c10::IValue watched_state_;  // A copy of the present state, if the last item has left one.
  std::optional<Error> spoilt_state_;
  bool has_seen_outputs_ = false;
  bool has_given_up_padding_ = false;
};

}  // namespace mpsrun
