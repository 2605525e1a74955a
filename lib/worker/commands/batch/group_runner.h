// Runs items of one signature as a group, where that is proved to give each what it gives alone.
#pragma once

#include <map>
#include <span>

#include "commands/batch/item_runner.h"
#include "commands/batch/joining.h"

namespace mpsrun {

// The first group of each signature and size runs with its proof. The verdict is about the graph and not about values,
// so it holds for all later ones. Whatever goes wrong in a group, its items then run alone, and so get their own
// result.
class GroupRunner {
 public:
  GroupRunner(ItemRunner& runner, size_t size, Findings& findings)
      : runner_(runner), size_(size), findings_(findings) {}

  // The largest group that is still worth forming.
  size_t size() const { return size_; }

  // Leaves the outputs or an error in each item.
  void run(std::span<BoundItem> items);

 private:
  struct Grouping {
    Joining joining = Joining::Concatenate;
    Sharing sharing;
  };

  size_t largest_accepted(std::span<const BoundItem> items);
  void run_alone(std::span<BoundItem> items);
  void run_proved(std::span<BoundItem> items, const Grouping& grouping);
  void prove_and_run(std::span<BoundItem> items);
  void hand_out(std::span<BoundItem> items, const Stack& joined, const Sharing& sharing, std::vector<Leaves> outputs);
  void halve_and_run(std::span<BoundItem> items);
  void end_grouping(std::span<BoundItem> items);
  void remember(std::span<const BoundItem> items, std::optional<Grouping> grouping);

  ItemRunner& runner_;
  size_t size_;
  Findings& findings_;

  // By signature and size. Where there is no grouping, something stands in its way.
  std::map<std::pair<std::string, size_t>, std::optional<Grouping>> verdicts_;
};

}  // namespace mpsrun
