#include "base/clock.h"

namespace mpsrun {

// Alone in this file, so that the tests' worker can link its own in place of it.
double now_milliseconds() { return now_seconds() * 1000; }

}  // namespace mpsrun
