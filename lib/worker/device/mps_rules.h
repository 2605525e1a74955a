// What MPS refuses or gets wrong. The emulator enforces these rules, and the passes plan by them.
// On a real device they are a forecast: what the device itself refuses, decides.
#pragma once

#include <ATen/core/function_schema.h>
#include <ATen/core/ivalue.h>

#include <optional>
#include <string>

#include "device/rule_table.h"

namespace mpsrun::mps_rules {

inline constexpr int64_t largest_rank = 16;

// Some rules hold for some versions of macOS. Without a target, the emulator follows the newest.
void set_target_macos(std::optional<Version> version);
std::optional<Version> target_macos();

bool holds(c10::ScalarType dtype);

// This operator if it has no MPS kernel, or else one without that this composite is known to call.
std::optional<std::string> missing_kernel(const c10::FunctionSchema& schema);

// True if MPS computes this operator wrongly for ordinary sizes.
bool can_be_silently_wrong(const c10::FunctionSchema& schema);

// Adaptive pooling, whose input size must be a multiple of the output's, or the other way round.
bool needs_sizes_that_divide(const c10::FunctionSchema& schema);

// Why MPS's kernel refuses these arguments, or gets them wrong, if it does.
std::optional<std::string> broken_limit(const c10::FunctionSchema& schema, c10::ArrayRef<c10::IValue> arguments);

// The same for a result that the kernel could not have made, on this version or, if none is set, on the oldest.
struct ResultLimit {
  std::string reason;
  bool applies = false;
};
std::optional<ResultLimit> result_limit(const c10::FunctionSchema& schema, const at::Tensor& result);

struct MetFault {
  const Rule* rule;
  std::string op;
  std::string circumstance;
};

// The faults that some Mac has shown for these arguments: with any PyTorch, and on the target macOS, or else on any.
std::vector<MetFault> faults_on_any_mac(const c10::FunctionSchema& schema, c10::ArrayRef<c10::IValue> arguments);

// These three hold on CUDA too.
bool argument_must_stay_on_host(const c10::FunctionSchema& schema, size_t index);
bool result_is_on_host(const c10::FunctionSchema& schema, size_t index);
bool takes_host_scalar(const c10::FunctionSchema& schema, size_t index);

}  // namespace mpsrun::mps_rules
