// What people do without mpsrun: load on the CPU, call .to(device), and run.
#pragma once

#include "device/device.h"
#include "graph/import/loaded_model.h"

namespace mpsrun {

// The Python that this stands for, with the model's file.
std::string describe_plain_move(const LoadedModel& model, const Device& device);

// Why it fails for the model's file, if it does, or if the `findings` of a run show that it only seems to work.
// It adds the known faults that only such a move meets.
std::optional<Problem> try_plain_move(const LoadedModel& model, const Stack& inputs, const Device& device,
                                      Findings& findings);

// Why it would fail, where there are no inputs to try it with: whatever needed a repair is taken to break it.
std::optional<Problem> foresee_plain_move(const Findings& findings);

// That failure as the error of --strict.
Error strict_failure(const LoadedModel& model, Problem failure, const Device& device);

// A plain move of the model's fixed file, from its bytes. Throws what the model throws.
Leaves run_fixed_file(const LoadedModel& model, const std::string& bytes, const Stack& inputs, const Device& device);

// The same for a file that is loaded already.
Leaves run_after_plain_move(const LoadedModel& model, const Stack& inputs, const Device& device);

}  // namespace mpsrun
