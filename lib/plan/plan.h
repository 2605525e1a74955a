// A program that is made for one form of call, and the choices that go into it.
#pragma once

#include "passes/executable.h"
#include "plan/specialize.h"

namespace mpsrun {

struct Recipe {
  bool attention = false;
  bool projections = false;
  bool channels_last = false;
  bool vendor_kernels = false;  // cuDNN's fused ones, or oneDNN's with packed weights.
  bool replay = false;
};

struct Plan {
  Program program;
  std::unique_ptr<Executable> executable;
  std::vector<std::string> steps;  // Those that changed something.
  int64_t operators = 0;
};

// `inputs` are on the CPU. Throws what the device throws.
Plan make_plan(const Specialized& specialized, const Recipe& recipe, const Device& device, const Stack& inputs);

}  // namespace mpsrun
