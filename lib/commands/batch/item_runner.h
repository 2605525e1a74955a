// Runs items on the device, one at a time, and checks some of them against the CPU.
#pragma once

#include "commands/batch/bound_item.h"
#include "commands/context.h"
#include "commands/options.h"
#include "grouping/independence.h"

namespace mpsrun {

// The model is adapted for the first item, and again for any that needs a further fallback. Each time the fallbacks of
// the earlier ones are kept, so they only grow, and two kinds of item cannot undo each other's. An item that fails on
// the device runs on the CPU too, which tells a bad item from a bad device.
class ItemRunner {
 public:
  ItemRunner(LoadedModel& model, Program frozen, const Device& device, const Job& job, Context& context);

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

  // Checks outputs that came from a group, if it is this item's turn. Returns false if the item alone gives the CPU's
  // outputs and the group did not.
  bool check_grouped(BoundItem& item);

  bool has_given_up_padding() const { return has_given_up_padding_; }

  // Whether two results for one item agree.
  bool agree(const Leaves& a, const Leaves& b) const;

 private:
  enum class Route : uint8_t { Fastest, GeneralGraph };
  using RunPiece = std::function<Leaves(const Stack& piece, uint64_t seed)>;

  void run_as_bound(BoundItem& item);
  bool is_due_for_check(const BoundItem& item);
  Reference run_on_cpu(const BoundItem& item);
  Leaves run_on_device(const BoundItem& item, Route route);
  Leaves run_with_new_fallbacks(const BoundItem& item);
  void adapt_for(const Stack& inputs);
  void report_once(const Findings& findings);
  bool is_adapted_for(const Stack& inputs);
  Leaves call(const Stack& inputs, uint64_t seed, Route route);
  bool is_right_only_alone(BoundItem& item, const Reference& reference);
  void abandon_plans();
  void give_up_padding();
  void compare(BoundItem& item, const Reference& reference);
  Leaves of_pieces(const BoundItem& item, const RunPiece& run_piece) const;

  LoadedModel& model_;
  const Job& job_;
  const Device& device_;
  Context& context_;
  Program frozen_;
  bool stateful_;
  bool carries_state_;
  CpuReference reference_;
  PlanSettings plan_settings_;
  std::unique_ptr<Runner> runner_;  // Null until the first item.
  std::vector<Stack> inputs_with_fallbacks_;
  bool has_branches_;
  bool has_silent_limit_in_branch_;
  std::set<std::string> suited_signatures_;
  std::map<std::string, Error> refused_signatures_;
  int64_t items_seen_ = 0;
  bool has_seen_outputs_ = false;
  bool has_differed_ = false;
  bool has_given_up_padding_ = false;
};

}  // namespace mpsrun
