// The worker: the only process that links libtorch, and the one that a model can crash.

#include <dlfcn.h>
#include <fcntl.h>

#include <csignal>
#include <cstdio>
#include <filesystem>
#include <iostream>

#include "base/text.h"
#include "base/whole_file.h"
#include "commands/commands.h"
#include "crash_handler.h"
#include "device/metal_errors.h"
#include "protocol/codec.h"

int main(int /*argc*/, char** argv) {  // NOLINT(bugprone-exception-escape): the supervisor reports the abort.
  using namespace mpsrun;
  fcntl(worker_channel_number, F_SETFD, FD_CLOEXEC);
  Channel channel{Descriptor(worker_channel_number)};
  if (fcntl(channel.number(), F_SETFD, FD_CLOEXEC) != 0) {
    std::cerr << "This program is started by mpsrun.\n";
    return static_cast<int>(ExitCode::BadInput);
  }
  Queue<Order> orders;
  follow_supervisor(channel, orders);
  report_crashes_on(channel);

  // For the tests, which cannot hit a stage from outside.
  const char* fatal_stage = std::getenv("MPSRUN_WORKER_DIES_AT");
  const auto send = [&](const Event& event) {
    // The supervisor ends the worker right after its last event.
    if (event.stage) {
      std::fflush(nullptr);
      flush_standard_error();
    }
    channel.send(encode(event));
    if (event.stage && fatal_stage != nullptr && parse_integer(fatal_stage) == static_cast<int>(*event.stage))
      raise(SIGKILL);
  };
  // Before any library of operators, torchvision's too, which may be loaded unasked.
  dlopen(std::filesystem::path(argv[0]).replace_filename(MPSRUN_NO_PYTHON).c_str(), RTLD_LAZY);
  while (const std::optional<Job> job = orders.pop().value_or(Order()).job) {
    // A supervisor that is killed cannot remove its copy.
    if (!job->model_copy.empty()) remove_at_sudden_exit(std::filesystem::path(job->model_copy).parent_path());
    Context context(send, orders);
    perform(*job, context);
  }
  _exit(0);  // Static destructors take long, and crash MPS.
}
