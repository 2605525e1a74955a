// Keeps a long batch from growing without bound, as MPS does with each new shape.
#pragma once

#include <set>

#include "device/device.h"

namespace mpsrun {

class MemoryWatch {
 public:
  explicit MemoryWatch(const Device& device) : device_(device) {}

  // After each call. Returns true if the worker has grown past its limit, even with the device's caches empty.
  bool has_grown_after(const std::string& signature);

 private:
  const Device& device_;
  std::set<std::string> signatures_;
  std::optional<int64_t> first_bytes_;
  int64_t calls_ = 0;
};

}  // namespace mpsrun
