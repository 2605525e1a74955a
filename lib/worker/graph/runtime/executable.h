// A model on a device, ready to be called. Each way of computing implements this: libtorch's interpreter, a replayed
// CUDA graph, and what any other engine compiles.
#pragma once

#include "data/tensor/leaves.h"
#include "device/device.h"
#include "graph/ir/effects.h"
#include "graph/runtime/guard_checks.h"

namespace mpsrun {

// A part of a call on a foreign device: a region that is one compiled function, or one operator on libtorch's CPU.
struct CallPart {
  const torch::jit::Node* node = nullptr;  // The first.
  bool is_region = false;
  bool is_fallback = false;
  int64_t operators = 1;
  int64_t kernels = 1;
  double ms = 0;
};

// What a call moves, beside its inputs and outputs.
struct Traffic {
  int64_t transferred_bytes = 0;   // Between the host and the device.
  int64_t copied_state_bytes = 0;  // Of the state and the inputs that it writes anew, and not in place.
};

class Executable {
 public:
  Executable(const Device& device, Effects effects) : device_(device), effects_(effects) {}
  Executable(const Executable&) = delete;
  Executable& operator=(const Executable&) = delete;
  virtual ~Executable() = default;

  const Device& device() const { return device_; }
  const Effects& effects() const { return effects_; }

  // Takes inputs from the CPU to where `call` needs them. Throws OutsideGuards.
  virtual Stack upload(const Stack& inputs) const = 0;

  // For inputs that are there already, and that the call may write to. Throws OutsideGuards.
  virtual Stack accept(const Stack& uploaded) const = 0;

  // May return before the work is finished, and the next call may change the result. Throws OutsideGuards, or what the
  // model throws.
  virtual c10::IValue call(Stack uploaded) = 0;

  // Waits until it is.
  virtual void synchronize() const { device_.synchronize(); }

  // Returns to the state that the model was saved with.
  virtual void reset_state() = 0;

  // The module that holds the present state, on the device. None stands for the saved one.
  virtual c10::IValue state() const = 0;
  virtual void set_state(c10::IValue state) = 0;

  // After a call that failed: the state is not what the model's own order of writes would have left.
  virtual bool has_incomplete_state() const { return false; }

  // Valid until the next call. Empty where libtorch computes.
  virtual std::vector<CallPart> parts_of_last_call() const { return {}; }
  virtual std::optional<Traffic> traffic_of_last_call() const { return std::nullopt; }

  // Frees what can be compiled again, and may hold weights that a plan is about to replace.
  virtual void release_compiled() {}

  // One call from the saved state and the seed, with inputs and outputs on the CPU.
  Leaves run(const Stack& inputs, uint64_t seed) {
    reset_state();
    device_.seed(seed);
    Leaves outputs = leaves_of(call(upload(inputs)));
    synchronize();
    return outputs;
  }

 private:
  const Device& device_;
  Effects effects_;
};

}  // namespace mpsrun
