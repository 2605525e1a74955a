// Chooses the items that run together.
#pragma once

#include <deque>
#include <functional>
#include <map>
#include <set>

#include "commands/batch/bound_item.h"

namespace mpsrun {

// It never waits for an item that may not come. It waits for the next one only if the last one said that the
// supervisor has it at hand, and only within items_under_way() of the first that waits. All items before that first
// one have been answered, so the supervisor will send that far whatever this thread does.
class WaitingItems {
 public:
  // `receive` waits for the next item, and gives nothing at the end.
  explicit WaitingItems(std::function<std::optional<BoundItem>()> receive) : receive_(std::move(receive)) {}

  // The oldest item, and later ones of its signature, up to `size`. Empty at the end.
  std::vector<BoundItem> take_group(size_t size);

 private:
  bool receive_one();
  bool next_is_promised(size_t size) const;
  size_t size_of_partial_group(const std::string& signature, size_t fitting);

  std::function<std::optional<BoundItem>()> receive_;
  std::deque<BoundItem> waiting_;
  std::map<std::string, std::set<size_t>> partial_sizes_;  // By signature.
  int64_t last_index_ = 0;
  bool more_follows_ = false;
};

}  // namespace mpsrun
