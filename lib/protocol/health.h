// What `doctor` finds out.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/error.h"

namespace mpsrun {

struct Variable {
  std::string name;
  std::string value;
};

struct Disagreement {
  std::string kind;  // "wrong", "crash", "refused" or "accepted".
  std::string check;
  std::string dtype;
  std::string layout;
  std::string message{};
};

struct SelfTest {
  int64_t checks = 0;  // So far, which is also where it goes on after a crash.
  int64_t agreed = 0;
  int64_t refused = 0;  // As the rules foresee.
  std::vector<Disagreement> disagreements;
  std::optional<Disagreement> running;  // What a crash would be.
};

struct DeviceHealth {
  std::string type;
  std::string name{};
  bool emulated = false;
  bool usable = false;
  std::vector<std::string> dtypes{};
  std::optional<int64_t> memory_bytes{};
  std::optional<SelfTest> self_test{};
  std::optional<Problem> error{};
};

struct Health {
  int64_t memory_bytes = 0;
  bool rosetta = false;
  std::vector<std::string> gpus;  // Those that libtorch reports, usable or not.
  std::vector<Variable> variables;
  std::vector<DeviceHealth> devices;
};

}  // namespace mpsrun
