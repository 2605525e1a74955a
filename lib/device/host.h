// What the operating system says about this machine.
#pragma once

#include <cstdint>
#include <string>

namespace mpsrun {

// Such as "Apple M2". On Apple silicon it names the GPU too.
std::string chip_name();

// Such as "macOS 15.1".
std::string system_name();

// Whether this process is an Intel program under Rosetta.
bool is_translated();

// The most that this process has held in memory.
int64_t peak_resident_bytes();

}  // namespace mpsrun
