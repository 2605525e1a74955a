// A clock that never jumps.
#pragma once

#include <chrono>

namespace mpsrun {

// Since some fixed moment.
inline double now_seconds() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

inline double now_milliseconds() { return now_seconds() * 1000; }

}  // namespace mpsrun
