#include "device/emulator/faults.h"

#include <ATen/ops/arange.h>
#include <unistd.h>

#include <csignal>
#include <fstream>
#include <iostream>
#include <map>
#include <set>

#include "base/error.h"
#include "base/text.h"
#include "data/tensor/dtype.h"
#include "device/rule_table.h"

namespace mpsrun::emulator {
namespace {

constexpr int unlucky_value = 13;
constexpr size_t leaked_bytes = size_t{1} << 20U;

std::map<std::string, Fault>& planted() {
  static std::map<std::string, Fault> faults;
  return faults;
}

bool is_strided(const c10::IValue& argument) { return argument.isTensor() && !argument.toTensor().is_contiguous(); }

bool has_many_rows(const c10::IValue& argument) {
  return argument.isTensor() && argument.toTensor().dim() > 0 && argument.toTensor().size(0) > 2;
}

bool is_half_tensor(const c10::IValue& argument) { return argument.isTensor() && is_half(argument.toTensor()); }

// Tells which faults a model can meet.
void list_kernel(const c10::FunctionSchema& schema) {
  static const char* const path = std::getenv("MPSRUN_EMULATOR_KERNELS");
  static std::set<std::string> listed;
  if (path == nullptr || schema.returns().empty()) return;
  const c10::AliasInfo* alias = schema.returns().front().alias_info();
  const bool is_view = alias != nullptr && !alias->isWrite();
  if (!is_view && listed.insert(schema.name()).second) std::ofstream(path, std::ios::app) << schema.name() << '\n';
}

}  // namespace

void load_faults() {
  const std::map<std::string, Fault> names{{"refuse", Fault::Refuse},
                                           {"abort", Fault::Abort},
                                           {"hang", Fault::Hang},
                                           {"exhaust", Fault::Exhaust},
                                           {"lose-buffer", Fault::LoseBuffer},
                                           {"leak", Fault::Leak},
                                           {"trap", Fault::Trap},
                                           {"corrupt", Fault::Corrupt},
                                           {"corrupt-strided", Fault::CorruptStrided},
                                           {"corrupt-half", Fault::CorruptHalf},
                                           {"drift", Fault::Drift},
                                           {"known", Fault::Known},
                                           {"nan", Fault::Nan}};
  const char* variable = std::getenv("MPSRUN_EMULATOR_FAULTS");
  if (variable == nullptr || *variable == '\0') return;
  for (const std::string& item : split(variable, ',')) {
    const std::vector<std::string> parts = split(item, '=');
    if (parts.size() != 2 || !names.contains(parts[1])) {
      throw Error(ExitCode::BadInput, concat("MPSRUN_EMULATOR_FAULTS has '", item, "', which is not OP=FAULT"));
    }
    planted()[parts[0]] = names.at(parts[1]);
  }
}

std::optional<Fault> trigger_known_fault(const c10::FunctionSchema& schema, c10::ArrayRef<c10::IValue> arguments) {
  const auto found = planted().find(schema.name());
  if (found == planted().end() || found->second != Fault::Known) return std::nullopt;
  for (const mps_rules::Rule* rule : mps_rules::known_faults_of(schema)) {
    if (!rule->objection(schema, arguments)) continue;
    if (rule->effect == mps_rules::Effect::Aborts) std::abort();
    return Fault::Known;
  }
  return std::nullopt;
}

std::optional<Fault> trigger_fault(const c10::FunctionSchema& schema, c10::ArrayRef<c10::IValue> arguments) {
  list_kernel(schema);
  const auto found = planted().find(schema.name());
  if (found == planted().end()) return std::nullopt;
  const Fault fault = found->second;
  if (fault == Fault::Known) return std::nullopt;
  TORCH_CHECK(fault != Fault::Refuse, "a planted fault refuses ", schema.name());
  if (fault == Fault::Exhaust) {
    TORCH_CHECK(std::ranges::none_of(arguments.slice(0, 1), has_many_rows), "Invalid buffer size: a planted fault");
    return std::nullopt;
  }
  if (fault == Fault::LoseBuffer) {
    const bool has_marked_value =
        arguments.front().isTensor() && arguments.front().toTensor().cpu().eq(unlucky_value).any().item<bool>();
    if (!has_marked_value) return std::nullopt;
    std::cerr << "Error: command buffer exited with error status.\n";
  }
  if (fault == Fault::Leak) {
    static std::vector<std::string> leaked;
    leaked.emplace_back(leaked_bytes, 'x');
    return std::nullopt;
  }
  if (fault == Fault::Trap) raise(SIGTRAP);
  if (fault == Fault::Abort) std::abort();
  if (fault == Fault::Hang) {
    for (;;) pause();
  }
  if (fault == Fault::CorruptStrided && std::ranges::none_of(arguments, is_strided)) return std::nullopt;
  if (fault == Fault::CorruptHalf && std::ranges::none_of(arguments, is_half_tensor)) return std::nullopt;
  return fault;
}

void spoil(const at::Tensor& result, Fault fault) {
  if (!result.is_floating_point()) {
    if (fault != Fault::Drift && fault != Fault::Nan) result.copy_(result.eq(0));
  } else if (fault == Fault::Nan) {
    result.fill_(std::numeric_limits<double>::quiet_NaN());
  } else if (fault == Fault::Drift) {
    // Later elements gain a little more, which breaks ties the other way than the CPU does.
    const at::Tensor ramp = at::arange(result.numel()).reshape(result.sizes()).div(result.numel());
    result.add_(result.abs().mul(ramp).mul(1e-5));
  } else {
    result.mul_(0.5).add_(1);
  }
}

}  // namespace mpsrun::emulator
