// Before PyTorch 2.15, a Metal command buffer that fails throws nothing. It prints to standard error, and leaves its
// results as they were. So the worker reads its own standard error on the way out.
#pragma once

namespace mpsrun {

// From now on, and for the whole process.
void watch_standard_error();

// Passes on what has been written so far, as a process must before it ends. Does nothing if it is not watching.
void flush_standard_error();

// Throws if a command buffer has failed since the last call. The device's work must be finished.
void require_no_failed_command_buffer();

}  // namespace mpsrun
