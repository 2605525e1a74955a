// Writes a model's repairs into a TorchScript file, for all of its methods and any input.
#pragma once

#include "device/mps_rules.h"
#include "graph/adapt/adapt.h"
#include "graph/adapt/fix/fixed_module.h"

namespace mpsrun {

struct FrozenMethods {
  std::vector<c10::FunctionSchema> schemas;
  std::vector<Program> programs;  // The method of --method first. They share their state.
  WeightNames names;
  torch::jit::Module original;  // Keeps the storages that `names` points to from being reused.
  Packer packer;
  Findings findings;
};

// `inputs` are those of --method.
FrozenMethods freeze_all_methods(const LoadedModel& model, const Stack& inputs, const Device& device,
                                 Optimization level);

struct FixedFile {
  std::string bytes;
  Findings findings;
};

// `adapted` is the first method, after a run. The others get the same treatment, as far as their graphs alone show.
// `met_fault` is a fault of biases that the run has met.
FixedFile make_fixed_file(const LoadedModel& model, const FrozenMethods& methods, const AdaptedModel& adapted,
                          const std::optional<mps_rules::MetFault>& met_fault,
                          const std::map<std::string, std::string>& extra_files, const Progress& progress);

}  // namespace mpsrun
