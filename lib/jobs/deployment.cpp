#include "jobs/deployment.h"

#include "formats/dtype.h"
#include "jobs/model_output.h"
#include "jobs/refusals.h"
#include "measure/timing.h"
#include "model/source.h"
#include "model/whole_graph.h"
#include "passes/optimize.h"
#include "passes/repairs.h"
#include "passes/retype.h"
#include "passes/selector.h"
#include "protocol/text.h"

namespace mpsrun {

Program prepare_program(Subject& subject, const Stack& inputs, const Device& device, Progress& progress) {
  progress.enter(Stage::Adapt);
  const torch::jit::Module module = subject.take_module();
  Program program;
  progress.timings().optimize_ms = time_once([&] {
    program = {whole_graph(module, subject.job().method), module};
    report_repairs(program, inputs, device, subject.weights(), progress.report.findings);
    program = optimize(program, subject.job().optimize, progress.report.findings);
  });
  return program;
}

Error device_failure(const std::exception& error, const Device& device) {
  Problem problem = explain_exception(error);
  if (is_out_of_memory(problem.message)) problem.hint = "Try a smaller batch, or --dtype float16.";
  return Error(ExitCode::FailsOnDevice, problem).about("on " + device.type());
}

Deployment::Deployment(const Subject& subject, Program program, Stack inputs, const Device& device, Progress& progress)
    : subject_(subject),
      device_(device),
      progress_(progress),
      program_(std::move(program)),
      inputs_(std::move(inputs)) {
  progress.enter(Stage::Device);
  try {
    cast_to_requested_dtype();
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

void Deployment::cast_to_requested_dtype() {
  const auto dtype = parse_dtype(subject_.job().dtype);
  if (!dtype) return;
  try {
    device_.probe(*dtype);
  } catch (const c10::Error& error) {
    throw Error(ExitCode::FailsOnDevice,
                concat(device_.type(), " cannot compute in ", dtype_name(*dtype), ": ", first_line(message_of(error))));
  }
  retype(program_, inputs_, {*dtype}, progress_.report.findings);
  progress_.report.findings.push_back(
      {"dtype_cast", Severity::Note, "floating weights, constants and inputs were cast to " + dtype_name(*dtype)});
  was_cast_ = true;
}

void Deployment::keep_requested_on_host() {
  if (device_.is_cpu()) return;
  Findings& findings = progress_.report.findings;
  requested_ = select_operators(*program_.graph, subject_.job().cpu_ops, "--cpu-op", findings);
  // A view has no kernel to avoid, and taken from a copy it would stop following its base.
  std::erase_if(requested_, [](const Node* node) { return is_view(*node); });
  for (const Node* node : requested_) {
    directions_.on_host.insert(node);
    add_once(findings, {"cpu_fallback", Severity::Repaired, op_name(*node) + " runs on the CPU: --cpu-op asks for it",
                        where_of(*node), op_name(*node)});
  }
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
      retype(program_, inputs_, {at::kFloat, true}, findings);
      was_cast_ = true;
      found = survey(program_, inputs_, device_);
    }
  }
  directions_ = found.directions;
  keep_requested_on_host();
  settle_refusals(found, subject_, inputs_, device_, requested_, findings);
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

}  // namespace mpsrun
