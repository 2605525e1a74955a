#include "engine/mlx/module/pacing.h"

#include <mlx/memory.h>
#include <mlx/transforms.h>

#include <algorithm>
#include <deque>

#include "engine/mlx/module/bundles.h"
#include "engine/mlx/module/device_arrays.h"

namespace mpsrun::lowering {

size_t bytes_of_stretch() { return std::max(size_t{4} << 20, mx::get_active_memory() / 64); }

Arrays start_paced(const Tape& tape, Arrays inputs, Target target) {
  const size_t limit = bytes_of_stretch();
  size_t bytes = 0;
  size_t largest_stretch = 0;
  std::deque<Array> ends;  // Of the stretches.
  Arrays results = tape.replay(std::move(inputs), [&](const Arrays& outputs) {
    bytes += bytes_made_by(outputs.front());
    if (bytes < limit) return;
    ends.push_back(outputs.front());
    largest_stretch = std::max(largest_stretch, bytes);
    bytes = 0;
  });
  size_t lasting_bytes = mx::get_active_memory();
  // The device works on one while the host queues the next.
  for (; ends.size() > 1; ends.pop_front()) {
    mx::async_eval(ends[0]);
    mx::async_eval(ends[1]);
    wait_for({ends[0]}, target);
    // Another thread frees what a stretch has used, and falls behind on a busy machine.
    const bool holds_more_than_two_stretches = mx::get_active_memory() > lasting_bytes + 2 * largest_stretch;
    if (holds_more_than_two_stretches) {
      mx::synchronize();
      lasting_bytes = mx::get_active_memory();
    }
  }
  ends.clear();
  mx::async_eval(results);
  return results;
}

}  // namespace mpsrun::lowering
