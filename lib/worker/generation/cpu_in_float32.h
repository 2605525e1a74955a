// A program as its checks run it. Each weight is widened only while it is used.
#pragma once

#include "graph/adapt/retype.h"
#include "graph/runtime/interpreter.h"

namespace mpsrun {

class CpuInFloat32 {
 public:
  explicit CpuInFloat32(Program frozen) : frozen_(std::move(frozen)) {}

  const Program& frozen() const { return frozen_; }

  Interpreter& get() {
    if (interpreter_) return *interpreter_;
    Program wide = frozen_;
    Findings unused;
    retype(wide, nullptr, cpu_device(), {.to = at::kFloat}, unused);
    return *(interpreter_ = std::make_unique<Interpreter>(wide, cpu_device()));
  }

  // With copies of inputs in any dtype.
  c10::IValue call(const Stack& inputs) {
    return get().call(map_tensors(inputs, [](const at::Tensor& input) {
      return input.to(input.is_floating_point() ? at::kFloat : input.scalar_type(), false, true);
    }));
  }

 private:
  Program frozen_;
  std::unique_ptr<Interpreter> interpreter_;
};

}  // namespace mpsrun
