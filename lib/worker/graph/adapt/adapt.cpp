#include "graph/adapt/adapt.h"

#include "base/clock.h"
#include "base/text.h"
#include "data/tensor/dtype.h"
#include "graph/adapt/attention_masks.h"
#include "graph/adapt/equivalents.h"
#include "graph/adapt/foreign.h"
#include "graph/adapt/freeze.h"
#include "graph/adapt/packed_kernels.h"
#include "graph/adapt/placement/left_behind.h"
#include "graph/adapt/room.h"
#include "graph/adapt/support/probe.h"
#include "graph/adapt/support/static_check.h"
#include "graph/adapt/workarounds.h"
#include "graph/ir/whole_graph.h"
#include "graph/runtime/exceptions.h"
#include "graph/runtime/foreign_device.h"
#include "graph/runtime/model_output.h"

namespace mpsrun {
namespace {

void merge_into(Support& all, Support more) {
  std::ranges::copy_if(more.refusals, std::back_inserter(all.refusals),
                       [&](const Refusal& refusal) { return !all.constraints.on_host.contains(refusal.node); });
  all.constraints.on_host.merge(more.constraints.on_host);
  all.constraints.results_stay_on_host.merge(more.constraints.results_stay_on_host);
  all.constraints.narrow_scalars.merge(more.constraints.narrow_scalars);
}

class Adapter {
 public:
  Adapter(const LoadedModel& model, const AdaptOptions& options, bool has_inputs, const Progress& progress,
          AdaptedModel& adapted)
      : model_(model),
        options_(options),
        progress_(progress),
        adapted_(adapted),
        device_(*adapted.device),
        inputs_(has_inputs ? &adapted.inputs : nullptr) {}

  // The order of the passes.
  void run() {
    adapted_.program = with_equivalents(adapted_.program, device_, adapted_.findings);
    for (const DtypeCast& decided : options_.casts) cast(decided);
    cast_to_requested_dtype();
    adapted_.program = with_packed_kernels(adapted_.program, device_, adapted_.findings);
    if (inputs_ != nullptr || options_.only_requires_room) require_room_for_weights(adapted_.program, device_);
    if (options_.only_requires_room) return;
    adapted_.program = with_safe_masks(adapted_.program, device_, adapted_.findings);
    adapted_.program = with_workarounds(adapted_.program, inputs_, device_, options_.workarounds, adapted_.findings);
    if (inputs_ == nullptr) {
      adapted_.inputs = assumed_inputs(adapted_.program);
      constrain_by(check_support_statically(adapted_.program, adapted_.inputs, device_));
      return;
    }
    if (as_foreign(device_) != nullptr) {
      call_on_foreign_device();
      return;
    }
    if (runs_without_fallback()) return;
    constrain_by(probe_after_narrowing_float64());
    add_all(adapted_.findings,
            judge_refusals(adapted_.support, model_, adapted_.inputs, device_, options_.policy, adapted_.requested));
    progress_.enter(Stage::Device, adapted_.findings);
    place_and_call();
  }

 private:
  void cast(const DtypeCast& dtype_cast) {
    retype(adapted_.program, inputs_, device_, dtype_cast, adapted_.findings);
    adapted_.casts.push_back(dtype_cast);
  }

  void cast_to_requested_dtype() {
    const auto dtype = parse_dtype(options_.dtype);
    if (!dtype) return;
    try {
      device_.probe(*dtype);
    } catch (const c10::Error& error) {
      throw Error(ExitCode::FailsOnDevice, concat(device_.type(), " cannot compute in ", dtype_name(*dtype), ": ",
                                                  first_line(message_of(error))));
    }
    const bool narrows = *dtype != at::kFloat;
    const bool keeps_float32 = narrows && options_.generates && main_dtype(model_.weights()) != at::kFloat;
    cast({.to = *dtype, .keeps_float32 = keeps_float32, .keeps_angles = narrows && !keeps_float32});
    adapted_.findings.push_back({FindingKind::DtypeCast, Severity::Note,
                                 "floating weights, constants and inputs were cast to " + dtype_name(*dtype)});
  }

  void constrain_by(Support support) {
    adapted_.support = std::move(support);
    adapted_.constraints = adapted_.support.constraints;
    adapted_.requested = direct_to_host(adapted_.program, adapted_.inputs, device_, options_.workarounds,
                                        adapted_.constraints, adapted_.findings);
  }

  // Most models do, and are spared the probe's run on the CPU.
  bool runs_without_fallback() {
    if (!options_.earlier_inputs.empty() || foresees_refusal(adapted_.program, adapted_.inputs, device_)) return false;
    constrain_by({});
    try {
      place_and_call();
      return true;
    } catch (const std::exception& error) {
      if (device_.is_cpu() || is_out_of_memory(error)) throw;
      progress_.log("looking for what the device refuses, after: " + explain_exception(error).message);
    }
    adapted_.general.reset();
    adapted_.placed = {};
    return false;
  }

  Support probe_with_all_inputs() const {
    Support all = probe_support(adapted_.program, adapted_.inputs, device_);
    for (const Stack& earlier : options_.earlier_inputs)
      merge_into(all, probe_support(adapted_.program, adapted_.cast_inputs(earlier), device_));
    return all;
  }

  Support probe_after_narrowing_float64() {
    Support support = probe_with_all_inputs();
    if (options_.policy.float64 != Float64Policy::Cast) return support;
    const Findings offenders = float64_offenders(support, model_, adapted_.inputs, device_);
    if (offenders.empty()) return support;
    narrow_float64(offenders);
    return probe_with_all_inputs();
  }

  void narrow_float64(const Findings& offenders) {
    for (const Finding& offender : offenders) {
      adapted_.findings.push_back({FindingKind::Float64Narrowed, Severity::Warning,
                                   offender.message + ", and was narrowed to float32", offender.where, offender.op});
    }
    cast({.to = at::kFloat, .only_float64 = true});
  }

  void call_on_foreign_device() {
    try {
      load_on_foreign_device(adapted_, model_, options_.policy);
      // It would compile a graph that only plans follow. Those meet the same fallbacks.
      if (!options_.generates || options_.policy.float64 == Float64Policy::Cast) make_first_call();
    } catch (const Error& error) {
      Findings offenders = findings_of(error);
      std::erase_if(offenders, [](const Finding& finding) { return finding.kind != FindingKind::Float64; });
      if (offenders.empty() || options_.policy.float64 != Float64Policy::Cast) throw;
      narrow_float64(offenders);
      load_on_foreign_device(adapted_, model_, options_.policy);
      make_first_call();
    }
    add_all(adapted_.findings, *adapted_.later_fallbacks);
  }

  void place_and_call() {
    const double move_ms = time_once([&] {
      adapted_.placed = place(adapted_.program, adapted_.inputs, device_, adapted_.constraints, *adapted_.weights);
      adapted_.general = std::make_shared<Interpreter>(adapted_.placed.program, device_);
      adapted_.general->reset_state();
      device_.synchronize();
    });
    if (!options_.generates || !device_.is_cpu()) make_first_call();
    if (device_.is_timed() && !device_.is_cpu()) adapted_.first_call.move_ms = move_ms;
  }

  void make_first_call() {
    Stack uploaded = adapted_.general->upload(adapted_.inputs);
    device_.seed(options_.seed);
    device_.synchronize();
    c10::IValue result;
    const double call_ms = time_once([&] {
      result = adapted_.general->call(std::move(uploaded));
      device_.synchronize();
    });
    adapted_.first_call.outputs = leaves_of(result);
    device_.synchronize();
    if (adapted_.general->effects().keeps_state) adapted_.general->set_state({});
    ModelOutput::mute();
    if (device_.is_timed()) adapted_.first_call.call_ms = call_ms;
  }

  const LoadedModel& model_;
  const AdaptOptions& options_;
  const Progress& progress_;
  AdaptedModel& adapted_;
  const Device& device_;
  Stack* inputs_;  // Null if there are none to run.
};

}  // namespace

Program inline_method(const torch::jit::Module& module, const std::string& method, const std::optional<Stack>& inputs,
                      const Device& device, const ModelSource& source, Findings& findings) {
  Program program{whole_graph(module, method), module};
  if (!device.needs_placement()) return program;
  const DeviceAnalysis analysis(program, inputs.value_or(assumed_inputs(program)), device, {},
                                DeviceAnalysis::Reading::Unfrozen);
  // An export that was saved on this kind of device has been moved there already.
  const bool was_moved = source.format() == ModelFormat::Exported &&
                         source.saved_on().starts_with(device.follows_mps_rules() ? "mps" : device.type());
  if (!was_moved) report_left_behind(program, analysis, device, source.format(), findings);
  mark_detours(program, analysis);
  return program;
}

FrozenModel freeze_model(LoadedModel& model, const std::optional<Stack>& inputs, const Device& device,
                         Optimization level, const Progress& progress) {
  progress.enter(Stage::Adapt);
  const torch::jit::Module module = model.take_module();
  FrozenModel frozen;
  frozen.freeze_ms = time_once([&] {
    const Program inlined =
        inline_method(module, model.options().method, inputs, device, model.source(), frozen.findings);
    frozen.program = freeze_and_fold(inlined, level, frozen.findings);
  });
  return frozen;
}

AdaptedModel adapt(const LoadedModel& model, const Program& frozen, const std::optional<Stack>& inputs,
                   const Device& device, const AdaptOptions& options, const Progress& progress) {
  AdaptedModel adapted{.device = &device,
                       .weights = options.weights ? options.weights : std::make_shared<WeightStore>(device),
                       .frozen = frozen,
                       .program = frozen,
                       .inputs = inputs.value_or(Stack()),
                       .workarounds = options.workarounds};
  keeping_findings(adapted.findings, [&] {
    try {
      Adapter(model, options, inputs.has_value(), progress, adapted).run();
    } catch (const Error&) {
      throw;
    } catch (const std::exception& error) {
      progress.log(error.what());
      throw device_failure(error, device);
    }
  });
  return adapted;
}

void require_room_in_advance(const LoadedModel& model, const Program& frozen, const Device& device,
                             const std::string& dtype, const Progress& progress) {
  if (may_lack_room(model.weights(), device))
    adapt(model, frozen, std::nullopt, device, {.dtype = dtype, .only_requires_room = true}, progress);
}

Error device_failure(const std::exception& error, const Device& device) {
  Problem problem = explain_exception(error);
  if (is_out_of_memory(error)) problem.hint = "Try a smaller batch, or --dtype float16.";
  return Error(ExitCode::FailsOnDevice, problem).about("on " + device.label());
}

}  // namespace mpsrun
