// Runs items of one form as a group, once a group of that size has given what its items give alone.
#pragma once

#include "jobs/batch/joining.h"
#include "jobs/batch/runner.h"

namespace mpsrun {

class GroupRunner {
 public:
  GroupRunner(ItemRunner& runner, size_t size, Findings& findings)
      : runner_(runner), size_(size), findings_(findings) {}

  // The largest group that is still worth forming.
  size_t size() const { return size_; }

  // Leaves the outputs or an error in each item.
  void run(std::span<Work> items);

 private:
  std::vector<Leaves> run_joined(std::span<const Work> items, Joining joining);
  void run_verified(std::span<Work> items, Joining joining);
  void run_alone_and_verify(std::span<Work> items);
  void halve(size_t failed_size);

  ItemRunner& runner_;
  size_t size_;
  Findings& findings_;
  // By form and size. No joining works where there is none.
  std::map<std::pair<std::string, size_t>, std::optional<Joining>> verdicts_;
};

}  // namespace mpsrun
