// A clock that never jumps.
#pragma once

#include <chrono>

namespace mpsrun {

// Since some fixed moment.
inline double now_seconds() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

// What models are timed with.
double now_milliseconds();

// In milliseconds.
template <class Work>
double time_once(const Work& work) {
  const double start = now_milliseconds();
  work();
  return now_milliseconds() - start;
}

}  // namespace mpsrun
