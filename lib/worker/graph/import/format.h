// The kinds of model file.
#pragma once

#include <cstdint>

namespace mpsrun {

enum class ModelFormat : uint8_t {
  TorchScript,
  Exported,  // A .pt2, from torch.export.
};

}  // namespace mpsrun
