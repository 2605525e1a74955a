#include "commands/batch/memory_watch.h"

#include "base/limits.h"
#include "device/host.h"

namespace mpsrun {
namespace {

constexpr size_t most_cached_signatures = 128;

// Asking the system takes as long as a small call.
constexpr int64_t calls_between_looks = 16;

}  // namespace

bool MemoryWatch::has_grown_after(const std::string& signature) {
  const bool is_new = signatures_.insert(signature).second;
  if (signatures_.size() > most_cached_signatures) {
    device_.empty_caches();
    signatures_.clear();
  }
  if (++calls_ % calls_between_looks != 0 && !is_new) return false;
  const int64_t first = first_bytes_ ? *first_bytes_ : first_bytes_.emplace(memory_bytes());
  const auto has_grown = [&] { return std::cmp_greater(memory_bytes() - first, limit(Limit::MemoryGrowth)); };
  if (!has_grown()) return false;
  device_.empty_caches();
  return has_grown();
}

}  // namespace mpsrun
