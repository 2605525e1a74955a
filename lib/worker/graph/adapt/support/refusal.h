// An operator that a device will not run, and how that is put in words.
#pragma once

#include "graph/adapt/placement/device_analysis.h"

namespace mpsrun {

enum class RefusalCause : uint8_t {
  MakesFloat64,  // From operands that are not float64. Both of these cover complex128 too.
  TakesFloat64,
  UnheldTensor,  // Another dtype, a layout or a rank that the device lacks.
  MissingKernel,
  IndivisibleSizes,  // Adaptive pooling, from a size that is no multiple of the output's.
  KernelLimit,       // Any other limit that MPS's rules know.
  NotLowered,        // A foreign device has no handler for it, or one that does not take these arguments.
  DeviceError,       // The device threw, and no rule says why.
};

struct Refusal {
  const Node* node = nullptr;
  RefusalCause cause = RefusalCause::DeviceError;
  std::string reason;       // For the user.
  bool own_choice = false;  // A plain .to(device) leaves it on the CPU too.

  bool is_about_float64() const { return cause == RefusalCause::MakesFloat64 || cause == RefusalCause::TakesFloat64; }
};

struct Support {
  std::vector<Refusal> refusals;     // In the order in which they ran.
  PlacementConstraints constraints;  // Keeps all of them on the host.
};

bool is_float64_scalar(const c10::IValue& value);

// For an operand or a result that the device cannot hold: "mps has no float64".
Refusal refusal_of_tensor(const Node& node, const at::Tensor& tensor, const Device& device);

// `missing` is the node's operator, or one that it calls.
Refusal refusal_of_missing_kernel(const Node& node, const std::string& missing);

}  // namespace mpsrun
