#include "jobs/deployment.h"

#include "base/text.h"
#include "formats/dtype.h"
#include "jobs/model_output.h"
#include "jobs/refusals.h"
#include "measure/timing.h"
#include "model/source.h"
#include "model/whole_graph.h"
#include "passes/equivalents.h"
#include "passes/optimize.h"
#include "passes/repairs.h"
#include "passes/scan.h"
#include "passes/workarounds.h"

namespace mpsrun {

Program prepare_program(Subject& subject, const std::optional<Stack>& inputs, const Device& device,
                        Progress& progress) {
  progress.enter(Stage::Adapt);
  const torch::jit::Module module = subject.take_module();
  Program program;
  progress.timings().optimize_ms = time_once([&] {
    program = {whole_graph(module, subject.job().method), module};
    if (!device.is_cpu()) {
      const Locations locations(program, inputs.value_or(assumed_inputs(program)), device, {},
                                Locations::Reading::Unfrozen);
      report_repairs(program, locations, device, progress.report.findings);
      mark_detours(program, locations);
    }
    program = optimize(program, subject.job().optimize, progress.report.findings);
  });
  return program;
}

Error device_failure(const std::exception& error, const Device& device) {
  Problem problem = explain_exception(error);
  if (is_out_of_memory(problem.message)) problem.hint = "Try a smaller batch, or --dtype float16.";
  return Error(ExitCode::FailsOnDevice, problem).about("on " + device.type());
}

Deployment::Deployment(const Subject& subject, Program program, Stack inputs, const Device& device,
                       Adaptation adaptation, Progress& progress)
    : subject_(subject),
      device_(device),
      progress_(progress),
      program_(std::move(program)),
      inputs_(std::move(inputs)),
      remedies_(std::move(adaptation.remedies)) {
  progress.enter(Stage::Device);
  try {
    program_ = with_equivalents(program_, device, progress.report.findings);
    cast_to_requested_dtype(adaptation.dtype);
    program_ = with_workarounds(program_, &inputs_, device_, remedies_, progress.report.findings);
    keep_requested_on_host();
    // Most models run as they are, and are spared the survey's run on the CPU.
    if (!foresees_refusal(program_, inputs_, device_)) {
      try {
        first_call();
        return;
      } catch (const std::exception& error) {
        if (device.is_cpu() || is_out_of_memory(message_of(error))) throw;
        progress.log("looking for what the device refuses, after: " + explain_exception(error).message);
      }
    }
    plan_around_refusals();
    first_call();
  } catch (const Error&) {
    throw;
  } catch (const std::exception& error) {
    progress.log(error.what());
    throw device_failure(error, device);
  }
}

void Deployment::cast(const Retyping& retyping) {
  retype(program_, &inputs_, device_, retyping, progress_.report.findings);
  retypings_.push_back(retyping);
}

void Deployment::cast_to_requested_dtype(const std::string& name) {
  const auto dtype = parse_dtype(name);
  if (!dtype) return;
  try {
    device_.probe(*dtype);
  } catch (const c10::Error& error) {
    throw Error(ExitCode::FailsOnDevice,
                concat(device_.type(), " cannot compute in ", dtype_name(*dtype), ": ", first_line(message_of(error))));
  }
  cast({*dtype});
  progress_.report.findings.push_back(
      {"dtype_cast", Severity::Note, "floating weights, constants and inputs were cast to " + dtype_name(*dtype)});
}

std::vector<const Node*> Deployment::keep_requested_on_host() {
  directions_ = surveyed_;
  return direct_to_host(program_, inputs_, device_, remedies_, directions_, progress_.report.findings);
}

void Deployment::plan_around_refusals() {
  executable_.reset();
  placement_ = {};
  Findings& findings = progress_.report.findings;
  Survey found = survey(program_, inputs_, device_);
  if (subject_.job().float64 == Float64Policy::Cast) {
    const Findings offenders = float64_offenders(found, subject_, inputs_, device_);
    for (const Finding& offender : offenders) {
      findings.push_back({"float64_narrowed", Severity::Warning, offender.message + ", and was narrowed to float32",
                          offender.where, offender.op});
    }
    if (!offenders.empty()) {
      cast({at::kFloat, true});
      found = survey(program_, inputs_, device_);
    }
  }
  surveyed_ = found.directions;
  settle_refusals(found, subject_, inputs_, device_, keep_requested_on_host(), findings);
  progress_.enter(Stage::Device);
}

void Deployment::first_call() {
  const double move_ms = time_once([&] {
    placement_ = place(program_, inputs_, device_, directions_);
    executable_ = std::make_unique<Executable>(placement_.program, device_);
    device_.synchronize();
  });
  Stack uploaded = executable_->upload(inputs_);
  device_.seed(subject_.job().seed);
  device_.synchronize();
  c10::IValue result;
  const double first_call_ms = time_once([&] {
    result = executable_->call(std::move(uploaded));
    device_.synchronize();
  });
  outputs_ = leaves_of(result);
  ModelOutput::mute();
  if (device_.info().emulated) return;
  if (!device_.is_cpu()) progress_.timings().move_ms = move_ms;
  progress_.timings().first_call_ms = first_call_ms;
}

Stack Deployment::cast_inputs(Stack inputs) const {
  for (const Retyping& retyping : retypings_) inputs = retyped(inputs, retyping);
  return inputs;
}

bool Deployment::suits(const Stack& inputs) const {
  const Stack cast = cast_inputs(inputs);
  if (!foresees_refusal(program_, cast, device_)) return true;
  return std::ranges::includes(directions_.on_host, survey(program_, cast, device_).directions.on_host);
}

Leaves Deployment::call(const Stack& inputs) const {
  device_.seed(subject_.job().seed);
  const Stack cast = cast_inputs(inputs);
  Executable& executable = executable_for(cast);
  return leaves_of(executable.call(executable.upload(cast)));
}

Executable& Deployment::executable_for(const Stack& cast) const {
  const auto plan = plans_.empty() ? plans_.end() : plans_.find(form_of(cast));
  return plan == plans_.end() ? *executable_ : *plan->second.executable;
}

const Program& Deployment::fastest_program() const {
  const auto plan = plans_.find(form_of(inputs_));
  return plan == plans_.end() ? placement_.program : plan->second.program;
}

}  // namespace mpsrun
