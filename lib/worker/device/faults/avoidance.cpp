#include "device/faults/avoidance.h"

#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/library.h>

#include <map>

#include "base/text.h"
#include "device/faults/call_workarounds.h"
#include "device/faults/findings.h"
#include "device/faults/probes.h"
#include "device/host.h"
#include "device/mps_rules.h"

namespace mpsrun {
namespace {

using mps_rules::Rule;
using mps_rules::Workaround;

// libtorch leaves this key to code outside it. It comes before autograd, which would take composites apart.
constexpr c10::DispatchKey avoidance_key = c10::DispatchKey::TESTING_ONLY_GenericMode;

constexpr mps_rules::Version newest_macos{1000, 0};

// What is known of one device. It outlives the Device, which a suite opens again for each case.
class DeviceFaults {
 public:
  explicit DeviceFaults(const Device& device) : handle_(device.handle()), is_hardware_(device.is_timed()) {
    if (!device.follows_mps_rules()) return;
    macos_ = device.info().emulated ? mps_rules::target_macos().value_or(newest_macos)
                                    : mps_rules::parse_version(macos_version());
  }

  bool has(const Rule& fault) {
    const auto [verdict, is_new] = verdicts_.try_emplace(&fault);
    if (is_new) verdict->second = is_assumed(fault) || (is_hardware_ && fails_probe(fault));
    return verdict->second;
  }

 private:
  // A probe that aborts would end the run.
  bool is_assumed(const Rule& fault) const {
    if (!macos_) return false;
    return fault.effect == mps_rules::Effect::Aborts ||
           (fault.holds_for_linked_libtorch() && fault.holds_on_macos(*macos_));
  }

  bool fails_probe(const Rule& fault) const {
    const PlainKernels plain;
    return run_probe(fault.probe, handle_) == ProbeResult::Wrong;
  }

  c10::Device handle_;
  bool is_hardware_;
  std::optional<mps_rules::Version> macos_;  // None if the device is not MPS.
  std::map<const Rule*, bool> verdicts_;
};

std::map<c10::DeviceType, DeviceFaults>& faults_by_device() {
  static std::map<c10::DeviceType, DeviceFaults> faults;
  return faults;
}

// Each once, in their order. A workaround may apply to every layer of every call, so its words are made only on demand.
std::vector<mps_rules::MetFault>& faults_worked_around() {
  static std::vector<mps_rules::MetFault> faults;
  return faults;
}

void note_workaround(const Rule* rule, const std::string& op, const std::string& circumstance) {
  const auto is_same = [&](const mps_rules::MetFault& known) { return known.rule == rule && known.op == op; };
  if (std::ranges::none_of(faults_worked_around(), is_same)) faults_worked_around().push_back({rule, op, circumstance});
}

DeviceFaults* faults_of_device_in(c10::ArrayRef<c10::IValue> arguments) {
  for (const c10::IValue& argument : arguments) {
    if (!argument.isTensor() || !argument.toTensor().defined() || argument.toTensor().is_cpu()) continue;
    const auto found = faults_by_device().find(argument.toTensor().device().type());
    return found == faults_by_device().end() ? nullptr : &found->second;
  }
  return nullptr;
}

void call_avoiding_faults(const c10::OperatorHandle& op, c10::DispatchKeySet keys, torch::jit::Stack* stack) {
  const c10::FunctionSchema& schema = op.schema();
  const c10::ArrayRef<c10::IValue> arguments = torch::jit::last(*stack, schema.arguments().size());
  if (DeviceFaults* device = faults_of_device_in(arguments)) {
    for (const Rule* fault : mps_rules::known_faults_of(schema)) {
      const auto objection = is_avoided_by_call(*fault) ? fault->objection(schema, arguments) : std::nullopt;
      if (!objection || !device->has(*fault)) continue;
      TORCH_CHECK(fault->workaround != Workaround::Cpu, *objection);
      note_workaround(fault, schema.name(), *objection);
      call_with_workaround(fault->workaround, op, *stack);
      return;
    }
  }
  op.redispatchBoxed(keys.remove(avoidance_key), stack);
}

void register_avoidance() {
  static torch::Library others(torch::Library::IMPL, "_", avoidance_key, __FILE__, __LINE__);
  others.fallback(torch::CppFunction::makeFallthrough());
  static torch::Library named(torch::Library::IMPL, "aten", avoidance_key, __FILE__, __LINE__);
  for (const c10::OperatorName& name : c10::Dispatcher::singleton().getAllOpNames()) {
    const std::optional<c10::OperatorHandle> op = c10::Dispatcher::singleton().findSchema(name);
    const auto is_ours = [](const Rule* fault) { return is_avoided_by_call(*fault); };
    if (op && std::ranges::any_of(mps_rules::known_faults_of(op->schema()), is_ours))
      named.impl(c10::toString(name).c_str(), torch::CppFunction::makeFromBoxedFunction<&call_avoiding_faults>());
  }
}

}  // namespace

void avoid_known_faults_on(const Device& device) {
  if (!device.needs_placement()) return;
  if (faults_by_device().empty()) register_avoidance();
  faults_by_device().insert_or_assign(device.handle().type(), DeviceFaults(device));
  c10::impl::tls_set_dispatch_key_included(avoidance_key, true);
}

bool avoids(const Device& device, const Rule& fault) {
  const auto found = faults_by_device().find(device.handle().type());
  return found != faults_by_device().end() && found->second.has(fault);
}

bool is_avoided_by_call(const Rule& fault) {
  return fault.workaround != Workaround::RaisedMask && fault.workaround != Workaround::Placement;
}

Findings applied_workarounds() {
  Findings findings;
  for (const mps_rules::MetFault& fault : faults_worked_around()) findings.push_back(workaround_finding(fault));
  return findings;
}

void forget_applied_workarounds() { faults_worked_around().clear(); }

PlainKernels::PlainKernels() : excluded_(avoidance_key) {}

}  // namespace mpsrun
