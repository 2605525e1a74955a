// What a worker tells its supervisor while it works.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "protocol/report.h"

namespace mpsrun {

// The supervisor blames a crash on the stage that it interrupts.
enum class Stage : uint8_t { Start, Probe, Load, Inputs, Cpu, Adapt, Device, Compare, Write, Done };

struct Event {
  std::optional<Stage> stage{};
  std::optional<Report> report{};  // All that is known so far, so that it survives a crash.
  std::string log{};
  std::string where{};  // The model's source line, from a worker that is about to die.
};

}  // namespace mpsrun
