#include "device/device.h"

namespace mpsrun {

// Alone in this file, so that the tests' worker can link its own in place of it.
bool Device::is_timed() const { return !info_.emulated; }

}  // namespace mpsrun
