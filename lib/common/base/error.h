// The exit codes, and the one exception that carries them.
#pragma once

#include <cstdint>
#include <optional>
#include <stdexcept>
#include <string>
#include <utility>

namespace mpsrun {

enum class ExitCode : uint8_t {
  Success = 0,
  Mismatch = 1,
  BadInput = 2,
  BadModelFile = 3,
  DeviceUnusable = 4,
  FailsOnDevice = 5,
  FailsOnCpu = 6,
  TimedOut = 7,
  TooSlow = 8,
  CannotWrite = 9,
  InternalFault = 10,
  Interrupted = 130,
  Terminated = 143,
};

struct Problem {
  std::string message;
  std::string hint{};
  std::string where{};  // The model's source line, as "model.py:12".
  std::optional<bool> fails_on_cpu{};
};

class Error : public std::runtime_error {
 public:
  Error(ExitCode code, Problem problem)
      : std::runtime_error(problem.message), code_(code), problem_(std::move(problem)) {}
  Error(ExitCode code, std::string message, std::string hint = {})
      : Error(code, Problem{std::move(message), std::move(hint)}) {}

  ExitCode code() const { return code_; }
  const Problem& problem() const { return problem_; }

  // The same error, saying what it was about.
  Error about(const std::string& subject) const {
    Problem wider = problem_;
    wider.message = subject + ": " + wider.message;
    return {code_, wider};
  }

 private:
  ExitCode code_;
  Problem problem_;
};

// Does the work, and says in any Error what it was about.
template <class Work>
auto about(const std::string& subject, const Work& work) {
  try {
    return work();
  } catch (const Error& error) {
    throw error.about(subject);
  }
}

}  // namespace mpsrun
