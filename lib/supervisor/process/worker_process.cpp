#include "process/worker_process.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <map>
#include <system_error>

#include "base/error.h"
#include "base/text.h"
#include "process/own_path.h"

extern char** environ;  // NOLINT(readability-redundant-declaration): macOS declares it nowhere.

namespace mpsrun {
namespace {

// libtorch reads these before main.
std::vector<std::string> environment_for(const Job& job) {
  std::map<std::string, std::string> variables;
  for (char** entry = environ; *entry != nullptr; ++entry) variables.emplace(split(*entry, '=').front(), *entry);
  variables.erase("PYTORCH_ENABLE_MPS_FALLBACK");  // It would run operators on the CPU behind the report's back.
  for (const char* name : {"OMP_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"}) {
    if (job.threads) variables[name] = concat(name, '=', *job.threads);
  }
  // glibc would keep the memory of each weight that Python has copied for a moment.
  if (job.command == Command::Export) variables.emplace("MALLOC_MMAP_THRESHOLD_", "MALLOC_MMAP_THRESHOLD_=1048576");
  return texts_of(variables, [](const auto& variable) { return variable.second; });
}

std::vector<char*> as_c_array(std::vector<std::string>& texts) {
  std::vector<char*> pointers(texts.size() + 1);
  std::ranges::transform(texts, pointers.begin(), [](std::string& text) { return text.data(); });
  return pointers;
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
  std::vector<std::string> entries = environment_for(job);
  std::vector<char*> environment = as_c_array(entries);
  auto [ours, theirs] = connected_sockets();
  const std::string& program = command.front();
  std::vector<char*> arguments = as_c_array(command);

  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, theirs.number(), worker_channel_number);
  posix_spawn_file_actions_adddup2(&actions, STDERR_FILENO, STDOUT_FILENO);  // Standard output is the report's.
  const int failure = posix_spawnp(&id_, program.c_str(), &actions, nullptr, arguments.data(), environment.data());
  posix_spawn_file_actions_destroy(&actions);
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
    int status = 0;
    while (waitpid(id_, &status, 0) < 0 && errno == EINTR) {
    }
    status_ = status;
  }
  return *status_;
}

}  // namespace mpsrun
