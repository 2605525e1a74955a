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

// A small model of one family, run through a plan, in a group and with a fallback.
struct ModelCheck {
  std::string family;
  std::vector<std::string> steps{};
  std::optional<double> device_ms{};  // None on an emulated device.
  std::optional<double> cpu_ms{};
};

struct SelfTest {
  int64_t checks = 0;  // So far, which is also where it goes on after a crash.
  int64_t agreed = 0;
  int64_t refused = 0;  // As the rules foresee.
  std::vector<Disagreement> disagreements;
  std::optional<std::vector<ModelCheck>> models;
  std::optional<Disagreement> running;  // What a crash would be.
};

// The probe of a known fault.
struct FaultProbe {
  std::string op;
  std::string source;
  std::string result;    // "right", "wrong", "refused" or "crash".
  bool avoided = false;  // A run on this device keeps away from the fault, and that helps.

  bool shows_fault() const { return result == "wrong" || result == "crash"; }
};

struct DeviceHealth {
  std::string type;
  std::string name{};
  bool emulated = false;
  bool usable = false;
  std::vector<std::string> dtypes{};
  std::optional<int64_t> memory_bytes{};
  std::optional<std::vector<FaultProbe>> probes{};
  std::optional<SelfTest> self_test{};
  std::optional<Problem> error{};
  std::string mlx_version{};  // If it is about MLX on that device.
};

struct Health {
  int64_t memory_bytes = 0;
  bool rosetta = false;
  std::vector<std::string> gpus;  // Those that libtorch reports, usable or not.
  std::vector<Variable> variables;
  std::vector<DeviceHealth> devices;
  std::optional<DeviceHealth> mlx;  // On the first of them.
};

}  // namespace mpsrun
