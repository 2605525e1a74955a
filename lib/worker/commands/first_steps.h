// The steps with which most commands start. Each puts what it finds into the report.
#pragma once

#include "commands/context.h"
#include "commands/options.h"

namespace mpsrun {

// Opens and probes the device, under the rules of --macos, and with the engine of --engine.
std::unique_ptr<Device> open_reported_device(const std::string& name, const Job& job, Context& context);

// Its two halves, which leave the device out of the report.
std::unique_ptr<Device> open_device_of(const std::string& name, const Job& job, Context& context);
std::unique_ptr<Device> with_engine_of(const Job& job, std::unique_ptr<Device> device);

LoadedModel load_model(const Job& job, Context& context);

// Binds the inputs and runs the reference, taking the first candidate that the CPU accepts. Under `once` the CPU runs
// only to choose among inputs that were not given.
Call bind_and_run_reference(LoadedModel& model, const InputOptions& options, bool once, Context& context);

FrozenModel freeze_reported(LoadedModel& model, const std::optional<Stack>& inputs, const Device& device,
                            const Job& job, Context& context);

// Its outputs, comparison and repair flags; and those with its findings.
void report_outputs(const CheckedRun& run, Report& report);
void report_run(const CheckedRun& run, Report& report);

// Adds them to those that are there.
void report_plans(const std::vector<PlanUse>& uses, Report& report);

}  // namespace mpsrun
