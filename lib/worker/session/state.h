// What a model remembers from one call to the next.
#pragma once

#include "data/tensor/nested.h"
#include "data/tensor/storage.h"

namespace mpsrun {

// It belongs to the caller, and its tensors stay where the engine computes. A new one is the state that the model was
// saved with. A session carries one at a time: a call with another may reuse the memory of the last.
struct State {
  c10::IValue module{};  // None until the first call.
  bool is_lost = false;  // A call failed after it had written some of it.

  bool is_saved() const { return module.isNone(); }
};

// A copy for each call then costs little. A larger one is never copied for one.
inline bool is_small_state(const c10::IValue& module) { return bytes_in(tensors_in(module)) <= size_t{1} << 20U; }

}  // namespace mpsrun
