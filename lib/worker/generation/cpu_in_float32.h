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

 private:
  Program frozen_;
  std::unique_ptr<Interpreter> interpreter_;
};

}  // namespace mpsrun
