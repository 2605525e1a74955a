// What the operating system says about this machine.
#pragma once

#include <cstdint>
#include <string>

namespace mpsrun {

// Such as "Apple M2". On Apple silicon it names the GPU too.
std::string chip_name();

// Such as "macOS 15.1".
std::string system_name();

// Such as "15.1". Empty on another system.
std::string macos_version();

// Whether this process is an Intel program under Rosetta.
bool is_translated();

// What this process holds in memory now, without the pages of mapped files. On a Mac, Metal's buffers count.
int64_t memory_bytes();

// The most that it has held. On Linux, the pages of mapped files count.
int64_t peak_memory_bytes();

// Gives the system the memory that was freed, which the allocator would keep.
void return_free_memory();
inline constexpr size_t fewest_bytes_worth_returning = size_t{2} << 20U;

// What the dynamic loader replaces with the folder of this program.
const char* loader_origin();

}  // namespace mpsrun
