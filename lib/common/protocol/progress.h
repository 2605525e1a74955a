// How a step says what it is about to do.
#pragma once

#include <cstdint>
#include <string>

#include "protocol/finding.h"

namespace mpsrun {

// The supervisor blames a crash on the stage that it interrupts.
enum class Stage : uint8_t { Start, Probe, Load, Inputs, Cpu, Adapt, Device, Compare, Plan, Write, Items, Done };

class Progress {
 public:
  virtual ~Progress() = default;

  // If the stage ends in a crash, the report gets the findings that the step has not returned yet.
  virtual void enter(Stage stage, const Findings& so_far) const = 0;
  void enter(Stage stage) const { enter(stage, {}); }

  // For -v.
  virtual void log(const std::string& line) const = 0;
};

}  // namespace mpsrun
