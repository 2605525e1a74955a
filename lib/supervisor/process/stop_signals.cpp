#include "process/stop_signals.h"

#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <system_error>

namespace mpsrun {
namespace {

volatile std::sig_atomic_t received = 0;
std::array<int, 2> wake_up{-1, -1};

void note_signal(int signal) {
  if (received != 0) return;
  received = signal;
  [[maybe_unused]] const ssize_t written = write(wake_up[1], "!", 1);
}

}  // namespace

int stop_signal_descriptor() {
  if (wake_up[0] < 0) {
    if (pipe(wake_up.data()) != 0) throw std::system_error(errno, std::generic_category(), "pipe");
    for (const int end : wake_up) fcntl(end, F_SETFD, FD_CLOEXEC);
    for (const int signal : {SIGINT, SIGTERM}) std::signal(signal, note_signal);
  }
  return wake_up[0];
}

int received_stop_signal() { return received; }

void forget_stop_signal() {
  if (received == 0) return;
  char wake_up_byte = 0;
  [[maybe_unused]] const ssize_t count = read(wake_up[0], &wake_up_byte, 1);
  received = 0;
}

}  // namespace mpsrun
