// Lets C++ watch or replace each operator of a running graph, in nested blocks too.
#pragma once

#include <functional>

#include "graph/runtime/executable.h"

namespace mpsrun {

// Gets a node of the original graph, with its arguments as the whole stack, and leaves its results there.
// `kernel` does just that.
using Interceptor = std::function<void(const Node& node, Stack& stack, torch::jit::Operation& kernel)>;

// A copy that calls `interceptor` in place of each operator. The original must outlive it.
Program intercepted(const Program& program, const Interceptor& interceptor);

// Executable::run, for that copy.
Leaves run_intercepted(const Program& program, const Device& device, const Stack& inputs, uint64_t seed,
                       const Interceptor& interceptor);

// The same on the CPU, but the model is told that it is on `device`, so that it takes the branches it will take there.
void dry_run_on_cpu(const Program& program, const Device& device, const Stack& inputs, const Interceptor& interceptor);

}  // namespace mpsrun
