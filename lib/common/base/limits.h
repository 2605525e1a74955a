// Bounds on what input may make a process allocate. --limit NAME=N moves one.
#pragma once

#include <cstdint>
#include <map>
#include <string>

namespace mpsrun {

enum class Limit : uint8_t { TensorBytes, ImagePixels, ArchiveGrowth, Nesting, LineBytes, MemoryGrowth, GpuMemory };

using LimitFlags = std::map<std::string, int64_t>;

// For the whole process, before it starts threads. The others get their defaults. Throws BadInput for an unknown name.
void set_limits(const LimitFlags& flags);

// GpuMemory is 0 unless it is given, since the device knows its own.
uint64_t limit(Limit which);

// Throws BadInput, naming the limit and the flag that moves it.
void require_within(Limit which, uint64_t amount);

}  // namespace mpsrun
