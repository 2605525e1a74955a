// The workarounds for a single call.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

#include "device/rule_table.h"

namespace mpsrun {

// Replaces the operator's arguments on the stack with its results. For Contiguous, Float32 and SeparateBias.
void call_with_workaround(mps_rules::Workaround workaround, const c10::OperatorHandle& op, torch::jit::Stack& stack);

}  // namespace mpsrun
