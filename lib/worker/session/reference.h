// The run that every other is judged against: the file as saved, in eval mode, on the CPU, loaded on its own.
#pragma once

#include "measure/compare/rerun.h"
#include "tasks/arguments/arguments.h"

namespace mpsrun {

struct Reference {
  Leaves outputs;
  bool drew_random_numbers = false;
  uint64_t seed = 0;
};

// Inputs, and what the CPU gives for them. Under --once there is no reference.
struct Call {
  Stack inputs;
  std::optional<Reference> reference;
  Prepared prepared{};
};

// A copy of the model on the CPU. It is loaded at the first run, and keeps its state from one run to the next.
class CpuReference {
 public:
  explicit CpuReference(LoadedModel& model);
  CpuReference(const CpuReference&) = delete;
  CpuReference& operator=(const CpuReference&) = delete;
  ~CpuReference();

  // The next run starts from the saved state.
  void reset_state();

  // Throws what the model throws.
  Reference run(const Stack& inputs, uint64_t seed);

 private:
  struct Copy;

  LoadedModel& model_;
  std::unique_ptr<Copy> copy_;
};

// In place of the file, for a call that does not start from the saved state.
Reference reference_from(const Rerun& on_cpu);

// Whether the inputs or the model are to blame for such a failure.
ErrorWithFindings explain_cpu_failure(const LoadedModel& model, const Arguments& arguments,
                                      const std::exception& error);

}  // namespace mpsrun
