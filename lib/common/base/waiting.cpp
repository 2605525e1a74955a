#include "base/waiting.h"

#include <sys/select.h>

#include <algorithm>
#include <cmath>

#include "base/error.h"

namespace mpsrun {

// On macOS, poll does not tell that the last writer of a named pipe has left.
std::vector<bool> wait_for_input(const std::vector<int>& descriptors, double seconds) {
  constexpr double longest_wait = 3600;
  const int highest = std::ranges::max(descriptors);
  if (highest >= FD_SETSIZE) throw Error(ExitCode::InternalFault, "too many files are open");
  fd_set watched;
  FD_ZERO(&watched);
  for (const int descriptor : descriptors) {
    if (descriptor >= 0) FD_SET(descriptor, &watched);
  }
  const auto microseconds = static_cast<int64_t>(std::ceil(std::clamp(seconds, 0.0, longest_wait) * 1e6));
  timeval limit{microseconds / 1'000'000, static_cast<suseconds_t>(microseconds % 1'000'000)};
  const bool is_any_ready = select(highest + 1, &watched, nullptr, nullptr, &limit) > 0;
  std::vector<bool> ready(descriptors.size());
  for (size_t i = 0; i < ready.size(); ++i)
    ready[i] = is_any_ready && descriptors[i] >= 0 && FD_ISSET(descriptors[i], &watched);
  return ready;
}

}  // namespace mpsrun
