// Starts another program, with no shell between.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

namespace mpsrun {

// A process in a group of its own does not hear the terminal's Ctrl-C.
enum class ProcessGroup : uint8_t { Shared, Own };

// Each as NAME=VALUE.
std::vector<std::string> own_environment();

// `descriptors` pairs one of ours with its number in the new process. Returns 0, or the errno of the failure.
int spawn(pid_t& id, std::vector<std::string> command, std::vector<std::string> environment,
          const std::vector<std::pair<int, int>>& descriptors, ProcessGroup group = ProcessGroup::Shared);

// Returns its status, as waitpid gives it.
int wait_for_process(pid_t id);

}  // namespace mpsrun
