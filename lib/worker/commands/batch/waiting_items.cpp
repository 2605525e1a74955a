#include "commands/batch/waiting_items.h"

#include <algorithm>

namespace mpsrun {
namespace {

constexpr size_t most_signatures_with_sizes = 1000;

bool can_share_a_call(const BoundItem& a, const BoundItem& b) {
  return !a.error && !b.error && !a.sent.suspect && !b.sent.suspect && a.signature == b.signature;
}

}  // namespace

bool WaitingItems::receive_one() {
  std::optional<BoundItem> bound = receive_();
  if (!bound) return false;
  last_index_ = bound->sent.index;
  more_follows_ = bound->sent.more_follows;
  waiting_.push_back(std::move(*bound));
  return true;
}

bool WaitingItems::next_is_promised(size_t size) const {
  // Less than the supervisor would send, which bounds the decoded items in memory and keeps the decoders busy.
  // Texts are small, quick to decode, and of many lengths.
  const int64_t under_way = items_under_way(static_cast<int64_t>(size));
  const int64_t reach = waiting_.front().arguments.prepared.text ? under_way * 7 / 8 : under_way / 2;
  return more_follows_ && last_index_ + 1 < waiting_.front().sent.index + reach;
}

// A new size costs a proof, a check and, on MPS, compiling each kernel again. That is more than a second call costs.
size_t WaitingItems::size_of_partial_group(const std::string& signature, size_t fitting) {
  if (partial_sizes_.size() == most_signatures_with_sizes) partial_sizes_.clear();
  std::set<size_t>& known = partial_sizes_[signature];
  const auto larger = known.upper_bound(fitting);
  const bool known_size_takes_half = larger != known.begin() && 2 * *std::prev(larger) >= fitting;
  return known_size_takes_half ? *std::prev(larger) : *known.insert(fitting).first;
}

std::vector<BoundItem> WaitingItems::take_group(size_t size) {
  if (waiting_.empty() && !receive_one()) return {};
  const auto fits = [&](const BoundItem& bound) { return can_share_a_call(waiting_.front(), bound); };
  if (!fits(waiting_.front())) size = 1;
  auto fitting = std::max<size_t>(std::ranges::count_if(waiting_, fits), 1);
  while (fitting < size && next_is_promised(size) && receive_one()) fitting += fits(waiting_.back()) ? 1 : 0;
  if (fitting < size) size = size_of_partial_group(waiting_.front().signature, fitting);

  std::vector<BoundItem> group;
  std::deque<BoundItem> rest;
  for (BoundItem& bound : waiting_) {
    if (group.empty() || (group.size() < size && can_share_a_call(group.front(), bound))) {
      group.push_back(std::move(bound));
    } else {
      rest.push_back(std::move(bound));
    }
  }
  waiting_ = std::move(rest);
  return group;
}

}  // namespace mpsrun
