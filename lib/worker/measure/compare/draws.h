// Gives a device the CPU's random numbers, so that a random model's outputs can be compared value by value.
#pragma once

#include "measure/compare/precision.h"
#include "measure/compare/rerun.h"

namespace mpsrun {

struct CpuDraws {
  Leaves outputs;  // What the CPU gives with them.
  bool are_any = false;

  // A random operator then runs on the CPU, with the device's operands and the CPU's generator as it was there.
  Override give_to_device;
};

// False also where freezing has removed draws that nothing reads, such as those for layer drop.
bool may_draw(const Program& program);

CpuDraws record_draws(const Rerun& on_cpu, const Precision& precision);

}  // namespace mpsrun
