// A program with its state on a device, ready to be called.
#pragma once

#include <torch/csrc/jit/runtime/interpreter.h>

#include "device/device.h"
#include "passes/program.h"
#include "values/leaves.h"

namespace mpsrun {

// What a call does beside returning its result.
struct Effects {
  bool keeps_state = false;
  bool changes_inputs = false;
  bool calls_autograd = false;
};

Effects effects_of(const Program& program);

// Runs the graph exactly as it stands: libtorch's executor would optimise it again, and undo the placement.
class Executable {
 public:
  // Unless `device` is the CPU, the program has been placed on it.
  Executable(const Program& program, const Device& device) : Executable(program, device, effects_of(program)) {}
  Executable(Program program, const Device& device, Effects effects);

  const Effects& effects() const { return effects_; }

  // Copies of the inputs, on the device.
  Stack upload(const Stack& inputs) const;

  // Returns to the state that the program was saved with.
  void reset_state();

  // May return before the device has finished.
  c10::IValue call(Stack uploaded);

  // One call from the saved state and the seed, with inputs and outputs on the CPU.
  Leaves run(const Stack& inputs, uint64_t seed);

 private:
  Program program_;
  const Device& device_;
  Effects effects_;
  torch::jit::Code code_;
  c10::IValue state_;
};

}  // namespace mpsrun
