// What MPS refuses or gets wrong. The emulator enforces these rules, and the passes plan by them.
// On a real device they are a forecast: what the device itself refuses, decides.
#pragma once

#include <ATen/core/function_schema.h>
#include <ATen/core/ivalue.h>

#include <optional>
#include <string>

namespace mpsrun::mps_rules {

inline constexpr int64_t largest_rank = 16;

// Some rules end with a version of macOS. Until one is set, the rules are the newest's.
using MacosVersion = std::pair<int, int>;
void set_macos_version(MacosVersion version);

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

struct Hazard {
  std::string description;
  std::string remedy;
};

// Arguments for which this kernel has been reported to give wrong numbers and no error.
std::optional<Hazard> known_hazard(const c10::FunctionSchema& schema, c10::ArrayRef<c10::IValue> arguments);

// The part of that which is about strides.
std::optional<Hazard> known_hazard_of_layout(const c10::FunctionSchema& schema, c10::ArrayRef<c10::IValue> arguments);

// These three hold on CUDA too.
bool argument_must_stay_on_host(const c10::FunctionSchema& schema, size_t index);
bool result_is_on_host(const c10::FunctionSchema& schema, size_t index);
bool takes_host_scalar(const c10::FunctionSchema& schema, size_t index);

}  // namespace mpsrun::mps_rules
