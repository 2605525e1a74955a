// The order of the passes that bring a model to a device. Every command goes through these two steps.
#pragma once

#include "graph/adapt/adapted_model.h"
#include "graph/adapt/support/policy.h"
#include "graph/import/loaded_model.h"

namespace mpsrun {

struct FrozenModel {
  Program program;
  Findings findings;
  double freeze_ms = 0;
};

// Once for a model: inlines the method, reports what a plain .to(device) would leave behind, and freezes it.
FrozenModel freeze_model(LoadedModel& model, const std::optional<Stack>& inputs, const Device& device,
                         Optimization level, const Progress& progress);

// Its first two parts, for `fix`, which freezes several methods together.
Program inline_method(const torch::jit::Module& module, const std::string& method, const std::optional<Stack>& inputs,
                      const Device& device, const ModelSource& source, Findings& findings);

struct AdaptOptions {
  std::string dtype{};  // Empty for the file's own.
  RefusalPolicy policy{};
  Workarounds workarounds{};
  uint64_t seed = 0;
  std::vector<DtypeCast> casts{};          // Those that are decided already.
  std::vector<Stack> earlier_inputs{};     // The fallbacks that these need are made too.
  std::shared_ptr<WeightStore> weights{};  // Of an earlier adaptation, if there was one.
  bool generates = false;           // Its casts spare what needs float32, and only libtorch's GPUs make a first call.
  bool only_requires_room = false;  // It stops once it is known that the weights fit.
};

// Once for each device, dtype and set of workarounds. With inputs, it ends with a first call, and throws FailsOnDevice
// if that fails or the policy forbids a fallback. Without, nothing runs or is placed: `support` holds what the graph
// alone shows, and judging it is left to the caller.
AdaptedModel adapt(const LoadedModel& model, const Program& frozen, const std::optional<Stack>& inputs,
                   const Device& device, const AdaptOptions& options, const Progress& progress);

// Throws what `adapt` would for weights that are too large, and needs no inputs for that.
void require_room_in_advance(const LoadedModel& model, const Program& frozen, const Device& device,
                             const std::string& dtype, const Progress& progress);

// An exception from work on the device, as an error.
Error device_failure(const std::exception& error, const Device& device);

}  // namespace mpsrun
