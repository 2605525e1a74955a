#include "process/worker_process.h"

#include <fcntl.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <map>
#include <system_error>

#include "base/error.h"
#include "base/spawning.h"
#include "base/text.h"
#include "process/own_path.h"

namespace mpsrun {
namespace {

// libtorch reads these before main.
std::vector<std::string> environment_for(const Job& job) {
  std::map<std::string, std::string> variables;
  for (const std::string& entry : own_environment()) variables.emplace(split(entry, '=').front(), entry);
  variables.erase("PYTORCH_ENABLE_MPS_FALLBACK");  // It would run operators on the CPU behind the report's back.
  for (const char* name : {"OMP_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"}) {
    if (job.threads) variables[name] = concat(name, '=', *job.threads);
  }
  // glibc would keep the memory of each weight that Python has copied for a moment.
  if (job.command == Command::Export) variables.emplace("MALLOC_MMAP_THRESHOLD_", "MALLOC_MMAP_THRESHOLD_=1048576");
  return texts_of(variables, [](const auto& variable) { return variable.second; });
}

// Both ends lie above the numbers that the worker's descriptors are copied to, and close on exec.
std::array<Descriptor, 2> connected_sockets() {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM, 0, ends.data()) != 0) {
    throw std::system_error(errno, std::generic_category(), "socketpair");
  }
  const auto raised = [](const Descriptor& end) {
    return Descriptor(fcntl(end.number(), F_DUPFD_CLOEXEC, worker_channel_number + 1));
  };
  return {raised(Descriptor(ends[0])), raised(Descriptor(ends[1]))};
}

}  // namespace

WorkerProcess::WorkerProcess(const Job& job)
    : WorkerProcess(job, {(own_path().parent_path().parent_path() / "libexec" / "mpsrun-worker").string()},
                    "Keep bin/ and libexec/ together, and link to mpsrun instead of copying it.") {}

WorkerProcess::WorkerProcess(const Job& job, std::vector<std::string> command, const std::string& hint) {
  auto [ours, theirs] = connected_sockets();
  const std::string program = command.front();
  // Standard output is the report's.
  const int failure = spawn(id_, std::move(command), environment_for(job),
                            {{theirs.number(), worker_channel_number}, {STDERR_FILENO, STDOUT_FILENO}});
  if (failure != 0) {
    throw Error(ExitCode::InternalFault, concat("cannot start ", program, ": ", std::strerror(failure)), hint);
  }
  theirs = Descriptor();
  channel_ = Channel(std::move(ours));
}

void WorkerProcess::ask_to_stop() const { kill(id_, SIGTERM); }

int WorkerProcess::finish() {
  if (!status_) {
    kill(id_, SIGKILL);
    status_ = wait_for_process(id_);
  }
  return *status_;
}

}  // namespace mpsrun
