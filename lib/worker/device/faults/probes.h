// Small calls that show whether a device's kernel is right.
//
//   float32 2x64x128,384x128,384 torch.linear(x, y, z)
//
// A probe is a dtype, the shapes of up to three tensors, and a TorchScript expression of them.
#pragma once

#include <c10/core/Device.h>

#include <span>
#include <string>

namespace mpsrun {

enum class ProbeResult : uint8_t { Right, Wrong, Refused };

// Holds the device's result against the CPU's.
ProbeResult run_probe(const std::string& probe, c10::Device device);

// Of kernels that nearly every model needs, and that have no known fault.
std::span<const char* const> basic_probes();

std::string expression_of(const std::string& probe);

}  // namespace mpsrun
