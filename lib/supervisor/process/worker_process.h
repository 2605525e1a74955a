// A running worker. It never outlives this object, and it ends by itself if this process is killed.
#pragma once

#include <sys/types.h>

#include <optional>

#include "protocol/channel.h"
#include "protocol/job.h"

namespace mpsrun {

class WorkerProcess {
 public:
  explicit WorkerProcess(const Job& job);

  // Another program in its place. `hint` is for the error if it does not start.
  WorkerProcess(const Job& job, std::vector<std::string> command, const std::string& hint);

  WorkerProcess(const WorkerProcess&) = delete;
  WorkerProcess& operator=(const WorkerProcess&) = delete;
  ~WorkerProcess() { finish(); }

  pid_t id() const { return id_; }
  Channel& channel() { return channel_; }

  // Asks the worker to say where it is, and to end.
  void ask_to_stop() const;

  // Kills the worker if it still runs, and returns its wait status.
  int finish();

 private:
  pid_t id_ = 0;
  Channel channel_;
  std::optional<int> status_;
};

}  // namespace mpsrun
