// Runs items on the device, one at a time, and checks some of them against the CPU.
#pragma once

#include <span>

#include "commands/batch/item_checker.h"
#include "graph/grouping/independence.h"

namespace mpsrun {

// The model is adapted for the first item, and again for any that needs a further fallback. Each time the fallbacks of
// the earlier ones are kept, so they only grow, and two kinds of item cannot undo each other's. An item that fails on
// the device runs on the CPU too, which tells a bad item from a bad device.
class ItemRunner {
 public:
  ItemRunner(LoadedModel& model, CpuReference& reference, Program frozen, const Device& device, const Job& job,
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
  Leaves run_joined(const Stack& inputs);

  // Checks those of a group's items that are due. Returns false if one gives the CPU's outputs alone, and did not here.
  bool check_group(std::span<BoundItem> items, const Stack& joined, const Sharing& sharing);

  // Reports what is known only after the last item.
  void finish();

  bool has_given_up_padding() const { return has_given_up_padding_; }

  // Whether two results for one item agree.
  bool agree(const Leaves& a, const Leaves& b) const;

 private:
  enum class Route : uint8_t { Fastest, GeneralGraph };

  void run_as_bound(BoundItem& item);
  void run_from_saved_state(BoundItem& item, Route route);
  void run_from_carried_state(BoundItem& item, Route route);
  std::optional<Leaves> follow_on_cpu(const BoundItem& item);
  Comparison compare_with_followed(const BoundItem& item, const std::optional<Leaves>& followed) const;
  void weigh_with_followed(const BoundItem& item, const std::optional<Leaves>& followed, Verdict& of_step);
  Verdict judge_step(BoundItem& item, const c10::IValue& state, const CallShape& shape, std::optional<double> started);
  Leaves run_on_device(BoundItem& item, Route route);
  Leaves run_with_new_fallbacks(BoundItem& item);
  void adapt_for(const Stack& inputs);
  void report_once(const Findings& findings);
  bool is_adapted_for(const Stack& inputs);
  Leaves call(const Stack& inputs, uint64_t seed, Route route);
  bool check(BoundItem& item, const Reference& reference, const DeviceCall& made, std::optional<double> started);
  void abandon_plans();
  void give_up_padding();

  LoadedModel& model_;
  const Job& job_;
  const Device& device_;
  Context& context_;
  Program frozen_;
  bool stateful_;
  bool carries_state_;
  ItemChecker checker_;
  TuningOptions tuning_;
  std::unique_ptr<Runner> runner_;  // Null until the first item.
  std::vector<Stack> inputs_with_fallbacks_;
  bool has_branches_;
  bool has_silent_limit_in_branch_;
  std::set<std::string> suited_signatures_;
  std::map<std::string, Error> refused_signatures_;
  bool cpu_follows_state_ = true;
  bool has_doubt_about_state_ = false;
  c10::IValue watched_state_;  // A copy of the present state, if the last item has left one.
  std::optional<Error> spoilt_state_;
  bool has_seen_outputs_ = false;
  bool has_given_up_padding_ = false;
};

}  // namespace mpsrun
