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

// Tensors that are views of one storage go on sharing it, so that a write to one still shows in the others.
Stack copy_to(const Device& device, const Stack& values);

// Runs the graph exactly as it stands: libtorch's executor would optimise it again, and undo the placement.
class Executable {
 public:
  // Unless `device` is the CPU, the program has been placed on it.
  Executable(const Program& program, const Device& device) : Executable(program, device, effects_of(program)) {}
  Executable(Program program, const Device& device, Effects effects);

  const Effects& effects() const { return effects_; }

  const Device& device() const { return device_; }

  // From now on a call is replayed, takes only what upload gave for inputs of this form, and returns the same tensors
  // each time. Returns false if the device cannot record.
  bool record(const Stack& inputs);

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
  Stack recorded_inputs_;
  c10::IValue recorded_result_;
  std::unique_ptr<Replay> replay_;
};

}  // namespace mpsrun
