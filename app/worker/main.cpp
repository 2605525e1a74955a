// The worker: the only process that links libtorch, and the one that a model can crash.

#include <fcntl.h>

#include <cstdio>
#include <iostream>

#include "jobs/jobs.h"
#include "last_words.h"
#include "protocol/codec.h"

int main() {  // NOLINT(bugprone-exception-escape): the supervisor reports the abort.
  using namespace mpsrun;
  Channel channel{Descriptor(worker_channel_number)};
  const auto message = channel.receive();
  if (!message) {
    std::cerr << "This program is started by mpsrun.\n";
    return static_cast<int>(ExitCode::BadInput);
  }
  fcntl(channel.number(), F_SETFD, FD_CLOEXEC);
  follow_supervisor(channel);
  send_last_words_on(channel);

  Progress progress([&](const Event& event) {
    std::fflush(nullptr);  // The supervisor ends the worker right after its last event.
    channel.send(encode(event));
  });
  perform(decode_job(*message), progress);
  _exit(0);  // Static destructors take long, and crash MPS.
}
