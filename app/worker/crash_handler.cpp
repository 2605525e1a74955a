#include "crash_handler.h"

#include <pthread.h>

#include <csignal>
#include <thread>

#include "base/whole_file.h"
#include "device/metal_errors.h"
#include "graph/ir/source_lines.h"
#include "protocol/codec.h"

namespace mpsrun {
namespace {

const Channel* supervisor = nullptr;

// This is not safe in a signal handler, and need not be: the process is lost already. If the handler crashes,
// the signal's default action follows, and if it deadlocks, the alarm's.
void report_and_die(int signal) {
  alarm(2);
  if (const std::string where = where_running(); !where.empty()) supervisor->send(encode(Event{.where = where}));
  flush_standard_error();
  std::signal(signal, SIG_DFL);
  raise(signal);
}

}  // namespace

void report_crashes_on(const Channel& channel) {
  supervisor = &channel;
  struct sigaction action{};
  action.sa_handler = report_and_die;
  action.sa_flags = SA_RESETHAND;
  sigemptyset(&action.sa_mask);
  for (const int signal : {SIGFPE, SIGSEGV, SIGBUS, SIGABRT, SIGILL, SIGTRAP, SIGTERM})
    sigaction(signal, &action, nullptr);
  // Ctrl-C reaches the supervisor too, which then asks for the end.
  std::signal(SIGINT, SIG_IGN);
}

void follow_supervisor(Channel& channel, Queue<Order>& orders) {
  // macOS has no PR_SET_PDEATHSIG, so the end of the stream stands for the supervisor's.
  std::thread([&] {
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, nullptr);
    while (const auto message = channel.receive()) orders.push(decode_order(*message));
    exit_without_unfinished_files(EXIT_FAILURE);
  }).detach();
}

}  // namespace mpsrun
