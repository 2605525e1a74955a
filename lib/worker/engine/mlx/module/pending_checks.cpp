#include "engine/mlx/module/pending_checks.h"

#include <deque>
#include <utility>

namespace mpsrun::lowering {
namespace {

auto& pending_checks() {
  static std::deque<std::pair<Array, Violation>> checks;
  return checks;
}

}  // namespace

bool& has_unfinished_work() {
  static bool is_unfinished = false;
  return is_unfinished;
}

void check_later(const Array& holds, const Violation& violation) {
  // A caller that never waits would otherwise let them pile up.
  auto& checks = pending_checks();
  while (!checks.empty() && checks.front().first.is_available() && checks.front().first.item<bool>())
    checks.pop_front();
  checks.emplace_back(holds, violation);
}

std::optional<Violation> first_pending_violation() {
  for (auto& [holds, violation] : std::exchange(pending_checks(), {})) {
    if (!holds.item<bool>()) return violation;
  }
  return std::nullopt;
}

}  // namespace mpsrun::lowering
