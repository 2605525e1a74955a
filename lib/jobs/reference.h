// The run that every other is judged against: the file as saved, in eval mode, on the CPU, loaded on its own.
#pragma once

#include "jobs/arguments.h"

namespace mpsrun {

struct Reference {
  Leaves outputs;
  bool drew_random_numbers = false;
};

struct Call {
  Stack inputs;
  std::optional<Reference> reference;
};

// Binds the inputs and runs the reference, taking the first candidate that the CPU accepts. Under --once the CPU
// runs only to choose among inputs that were not given. Fills in the report's inputs.
Call bind_and_run_reference(Subject& subject, Progress& progress);

// Throws what the model throws.
Reference run_reference(const Subject& subject, const torch::jit::Module& module, const Stack& inputs, uint64_t seed);

// Whether the inputs or the model are to blame for such a failure.
Error explain_cpu_failure(const Subject& subject, const Arguments& arguments, Problem problem, Findings& findings);

}  // namespace mpsrun
