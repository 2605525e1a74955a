#include "last_words.h"

#include <pthread.h>
#include <sys/socket.h>

#include <csignal>
#include <thread>

#include "model/source.h"
#include "protocol/codec.h"

namespace mpsrun {
namespace {

const Channel* supervisor = nullptr;

// This is not safe in a signal handler, and need not be: the process is lost already. If the handler crashes,
// the signal's default action follows, and if it deadlocks, the alarm's.
void report_and_die(int signal) {
  alarm(2);
  if (const std::string where = where_running(); !where.empty()) supervisor->send(encode(Event{.where = where}));
  std::signal(signal, SIG_DFL);
  raise(signal);
}

}  // namespace

void send_last_words_on(const Channel& channel) {
  supervisor = &channel;
  struct sigaction action{};
  action.sa_handler = report_and_die;
  action.sa_flags = SA_RESETHAND;
  sigemptyset(&action.sa_mask);
  for (const int signal : {SIGFPE, SIGSEGV, SIGBUS, SIGABRT, SIGILL, SIGTERM}) sigaction(signal, &action, nullptr);
  // Ctrl-C reaches the supervisor too, which then asks for the end.
  std::signal(SIGINT, SIG_IGN);
}

void follow_supervisor(const Channel& channel) {
  // macOS has no PR_SET_PDEATHSIG. The supervisor sends nothing after the job, so a read returns only at its end.
  std::thread([socket = channel.number()] {
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, nullptr);
    char byte = 0;
    while (recv(socket, &byte, 1, 0) < 0 && errno == EINTR) {
    }
    _exit(EXIT_FAILURE);
  }).detach();
}

}  // namespace mpsrun
