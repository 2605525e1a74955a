// Faults that MPSRUN_EMULATOR_FAULTS plants in the emulator, so that tests can meet a bad device.
// docs/emulator.md lists them.
#pragma once

#include <ATen/core/function_schema.h>
#include <ATen/core/ivalue.h>

#include <cstdint>
#include <optional>

namespace mpsrun::emulator {

enum class Fault : uint8_t {
  Refuse,
  Abort,
  Hang,
  Exhaust,
  LoseBuffer,
  Leak,
  Trap,
  Corrupt,
  CorruptStrided,
  CorruptHalf,
  Drift,
  Known,
  Nan
};

// Throws BadInput if the variable is malformed.
void load_faults();

// Carries out a fault that keeps the kernel from running, and returns one that spoils its result.
std::optional<Fault> trigger_fault(const c10::FunctionSchema& schema, c10::ArrayRef<c10::IValue> arguments);

// The same for Fault::Known, which only libtorch's kernels have, and its composites too.
std::optional<Fault> trigger_known_fault(const c10::FunctionSchema& schema, c10::ArrayRef<c10::IValue> arguments);

void spoil(const at::Tensor& result, Fault fault);

}  // namespace mpsrun::emulator
