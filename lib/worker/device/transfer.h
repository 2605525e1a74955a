// Copies nested values to a device.
#pragma once

#include "data/tensor/nested.h"
#include "device/device.h"

namespace mpsrun {

// Tensors that are views of one storage go on sharing it, so that a write to one still shows in the others.
Stack copy_keeping_views(const Stack& values, const TensorMap& copy);

// The same, with each tensor copied to the device, or to the CPU.
Stack copy_to(const Device& device, const Stack& values);
Stack copy_to_host(const Stack& values);
c10::IValue copy_to_host(const c10::IValue& value);

}  // namespace mpsrun
