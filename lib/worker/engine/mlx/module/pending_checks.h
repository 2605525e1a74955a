// What functions that did not wait have required of their values. Like MLX's own queue, it is one thread's.
#pragma once

#include "engine/mlx/module/library.h"
#include "engine/mlx/module/primitives.h"

namespace mpsrun::lowering {

// Whether any has run since MLX was last waited for.
bool& has_unfinished_work();

// `holds` is one bool, and is being evaluated.
void check_later(const Array& holds, const Violation& violation);

// Waits for all of them, and forgets them.
std::optional<Violation> first_pending_violation();

}  // namespace mpsrun::lowering
