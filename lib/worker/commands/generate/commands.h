// What each command does for a model that generates text. They take over once the model is loaded.
#pragma once

#include "commands/context.h"
#include "data/formats/expected_file.h"
#include "device/device.h"
#include "generation/language_model.h"
#include "protocol/job.h"

namespace mpsrun {

struct OpenedSide;

void run_generation(const Job& job, const std::optional<Expected>& expected, const SharedDevice& device,
                    LoadedModel& model, Context& context);
void batch_generation(const Job& job, const SharedDevice& device, LoadedModel& model, Context& context);
void diff_generation(const Job& job, const SharedDevice& device, LoadedModel& model, Context& context);
void check_generation(const Job& job, const SharedDevice& device, LoadedModel& model, Context& context);
void bench_generation(const Job& job, const std::vector<SharedDevice>& devices, LoadedModel& model, Context& context);

void compare_generation(OpenedSide& first, OpenedSide& second, Context& context);

}  // namespace mpsrun
