// Runs a graph exactly as it stands. libtorch's default executor would optimise it again, and undo the placement.
#pragma once

#include <torch/csrc/jit/runtime/interpreter.h>

#include "graph/runtime/executable.h"

namespace mpsrun {

// The state that the program was saved with. If calls change it, it is a new copy.
c10::IValue saved_state_on(const Device& device, const Program& program, const Effects& effects);

class Interpreter : public Executable {
 public:
  // Unless `device` is the CPU, the program has been placed on it.
  Interpreter(const Program& program, const Device& device) : Interpreter(program, device, effects_of(program)) {}
  Interpreter(Program program, const Device& device, Effects effects, Guards guards = {});

  Stack upload(const Stack& inputs) const override;
  Stack accept(const Stack& uploaded) const override;
  c10::IValue call(Stack uploaded) override;
  void reset_state() override { state_ = saved_state(); }
  c10::IValue state() const override { return state_; }
  void set_state(c10::IValue state) override { state_ = std::move(state); }

  // That state on the device. If calls change it, it is a new copy.
  c10::IValue saved_state() const;

  const Program& program() const { return program_; }
  const Guards& guards() const { return guards_; }

  // The two halves of `call`. The first only queues work on the device, and so can be recorded.
  Stack interpret(Stack uploaded);
  c10::IValue checked_result(const Stack& graph_outputs);

 protected:
  // Of a graph with pure updates: each target, and then its new value.
  virtual void store(const std::vector<at::Tensor>& pairs);

  // The stack holds `self` and the inputs, and then the graph's outputs.
  virtual void run_graph(Stack& stack) { torch::jit::InterpreterState(code_).run(stack); }

 private:
  Program program_;
  Guards guards_;
  torch::jit::Code code_;
  c10::IValue state_;
};

}  // namespace mpsrun
