// Turns Ctrl-C and SIGTERM into something that poll() can wait for.
#pragma once

namespace mpsrun {

// Starts catching on its first call. The descriptor is readable once a signal has arrived.
int stop_signal_descriptor();

// The signal that arrived, or 0.
int received_stop_signal();

// For one that has been dealt with, and ends nothing.
void forget_stop_signal();

}  // namespace mpsrun
