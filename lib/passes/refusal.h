// An operator that a device will not run, and how that is put in words.
#pragma once

#include "passes/locations.h"

namespace mpsrun {

struct Refusal {
  const Node* node = nullptr;
  std::string reason;
  bool float64 = false;     // The reason is float64 or complex128.
  bool widens = false;      // It makes that dtype from operands that do not have it.
  bool own_choice = false;  // A plain .to(device) leaves it on the CPU too.
};

struct Survey {
  std::vector<Refusal> refusals;  // In the order in which they ran.
  Directions directions;          // Keeps all of them on the host.
};

bool is_float64_scalar(const c10::IValue& value);

// "mps has no float64"
std::string describe_unheld(const at::Tensor& tensor, const Device& device);

// "it has no MPS kernel", or which operator under it has none.
std::string describe_missing(const std::string& missing, const Node& node);

}  // namespace mpsrun
