#include "measure/diagnose/plain_move.h"

#include <ATen/record_function.h>
#include <c10/core/AutogradState.h>
#include <c10/util/ScopeExit.h>
#include <torch/csrc/jit/serialization/import.h>

#include "base/text.h"
#include "data/tensor/nested.h"
#include "device/faults/avoidance.h"
#include "device/faults/findings.h"
#include "graph/runtime/exceptions.h"

namespace mpsrun {

namespace {

std::string python_name_of(const Device& device) { return device.follows_mps_rules() ? "mps" : device.type(); }

// What Module::to does, which itself refuses the key that the emulator has on a Mac.
torch::jit::Module moved_plainly(const torch::jit::Module& module, const Device& device) {
  std::set<const void*> registered;
  for (const at::Tensor& tensor : module.parameters()) registered.insert(tensor.unsafeGetTensorImpl());
  for (const at::Tensor& tensor : module.buffers()) registered.insert(tensor.unsafeGetTensorImpl());
  const auto move = [&](const at::Tensor& tensor) {
    if (device.is_cpu() || !registered.contains(tensor.unsafeGetTensorImpl())) return tensor;
    return tensor.detach().to(device.handle()).set_requires_grad(tensor.requires_grad());
  };
  return map_tensors(module._ivalue(), move).toObject();
}

Leaves run_plain_move(const LoadedModel& model, torch::jit::Module module, const Stack& inputs, const Device& device,
                      Executor executor) {
  c10::AutogradState::get_tls_state().set_multithreading_enabled(false);
  const PlainKernels plain;
  module = moved_plainly(module, device);
  model.set_up(module);
  device.seed(model.options().seed);
  return model.call(module, map_tensors(inputs, [&](const at::Tensor& tensor) { return device.upload(tensor); }),
                    executor);
}

// What the calls of a plain move show.
struct Observations {
  bool has_computed_on_device = false;
  Findings hazards;
};

Observations& observations() {
  thread_local Observations seen;
  return seen;
}

std::unique_ptr<at::ObserverContext> observe_call(const at::RecordFunction& call) {
  static const std::set<std::string_view> only_copy{
      "aten::to", "aten::_to_copy", "aten::copy_", "aten::_copy_from", "aten::detach", "aten::alias", "aten::type_as"};
  const auto is_on_device = [](const c10::IValue& argument) {
    return !std::ranges::all_of(tensors_in(argument), &at::Tensor::is_cpu);
  };
  if (std::ranges::none_of(call.inputs(), is_on_device)) return nullptr;
  observations().has_computed_on_device |= !only_copy.contains(call.name());
  const std::optional<c10::FunctionSchema> schema = call.operator_schema();
  if (!schema) return nullptr;
  const Stack arguments(call.inputs().begin(), call.inputs().end());
  for (const mps_rules::MetFault& fault : mps_rules::faults_on_any_mac(*schema, arguments)) {
    // find_hazards names the others with their lines, in the placed graph, which has none of these.
    if (fault.rule->workaround == mps_rules::Workaround::Placement)
      add_once(observations().hazards, hazard_finding(fault, ""));
  }
  return nullptr;
}

Observations observe(const std::function<void()>& work) {
  observations() = {};
  const at::CallbackHandle watching = at::addThreadLocalCallback(
      at::RecordFunctionCallback(observe_call).needsInputs(true).scopes({at::RecordScope::FUNCTION}));
  const auto stop = c10::make_scope_exit([&] { at::removeCallback(watching); });
  work();
  return observations();
}

// What a plain move meets where mpsrun made this repair, or could not. Nothing if it would not mind.
std::optional<std::string> obstacle_behind(const Finding& finding) {
  if (finding.was_requested) return std::nullopt;
  switch (finding.kind) {
    case FindingKind::MovedAttribute: return ".to() leaves the tensors in plain attributes on the CPU";
    case FindingKind::MovedConstant: return ".to() leaves the tensors inside the graph on the CPU";
    case FindingKind::BakedDevice: return concat(finding.op.empty() ? "the code" : finding.op, " has a fixed device");
    case FindingKind::DefaultDevice: return finding.op + " makes its tensor on the CPU";
    case FindingKind::WeightWidened: return "the device has no float8";
    case FindingKind::Float64:
    case FindingKind::Float64Narrowed: return "the device has no float64";
    case FindingKind::Equivalent:
    case FindingKind::CpuFallback:
    case FindingKind::UnsupportedOperator: return "the device cannot run " + finding.op + " as the model calls it";
    default: return std::nullopt;
  }
}

}  // namespace

std::optional<Problem> foresee_plain_move(const Findings& findings) {
  for (const Finding& finding : findings) {
    if (const auto obstacle = obstacle_behind(finding)) return Problem{.message = *obstacle, .where = finding.where};
  }
  return std::nullopt;
}

Leaves run_fixed_file(const LoadedModel& model, const std::string& bytes, const Stack& inputs, const Device& device) {
  std::istringstream stream(bytes);
  return run_plain_move(model, torch::jit::load(stream, at::kCPU), inputs, device, Executor::Default);
}

Leaves run_after_plain_move(const LoadedModel& model, const Stack& inputs, const Device& device) {
  const ModelSource& source = model.source();
  return run_plain_move(model, source.load_for_plain_move(device.handle(), python_name_of(device)), inputs, device,
                        source.executor());
}

std::string describe_plain_move(const LoadedModel& model, const Device& device) {
  return model.source().plain_move(python_name_of(device));
}

std::optional<Problem> try_plain_move(const LoadedModel& model, const Stack& inputs, const Device& device,
                                      Findings& findings) {
  const ModelSource& source = model.source();
  try {
    const torch::jit::Module module = source.load_for_plain_move(device.handle(), python_name_of(device));
    const Observations seen = observe([&] { run_plain_move(model, module, inputs, device, source.executor()); });
    if (device.follows_mps_rules()) add_new(findings, seen.hazards);
    const auto fixed = std::ranges::find(findings, FindingKind::BakedDevice, &Finding::kind);
    if (!seen.has_computed_on_device && fixed != findings.end())
      return Problem{.message = "it runs, but wholly on the CPU, since the code has a fixed device",
                     .where = fixed->where};
  } catch (const Error& error) {
    return error.problem();
  } catch (const std::exception& error) {
    return explain_exception(error);
  }
  // A real MPS device accepts some arguments that its kernels get wrong, and an input that it cannot hold was not
  // moved.
  Findings refusals = findings;
  std::erase_if(refusals, [](const Finding& finding) {
    return finding.kind != FindingKind::Float64 && finding.kind != FindingKind::Float64Narrowed &&
           finding.kind != FindingKind::CpuFallback;
  });
  return foresee_plain_move(refusals);
}

Error strict_failure(const LoadedModel& model, Problem failure, const Device& device) {
  failure.hint = concat("That is ", describe_plain_move(model, device),
                        ".\nWithout --strict, mpsrun repairs this. mpsrun fix writes the repairs into a file.");
  return Error(ExitCode::FailsOnDevice, failure)
      .about(concat("a plain load and .to(\"", python_name_of(device), "\") fails"));
}

}  // namespace mpsrun
