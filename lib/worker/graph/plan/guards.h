// Fused kernels lose NaN and treat overflow in their own way. Guards notice the calls in which that could show.
#pragma once

#include "graph/plan/bounds.h"
#include "graph/runtime/guard_checks.h"

namespace mpsrun {

// Fused kernels add up in float32 at least.
inline constexpr double largest_safe_sum = 1e30;

// The fused operator is exact if this input is finite, and at most `most` in magnitude.
void require_bounded(Node& fused, size_t input, double most);

// For an operator that takes over the work of another of its kind.
void require_same_bounds(Node& fused, const Node& replaced);

// As `require_bounded`, for the largest value in each row of this input.
void require_bounded_row_maxima(Node& fused, size_t input, double most);

// A rewrite before the node is exact if the node's result is finite.
void require_finite_result(Node& node);

// Whether some inputs keep a layer's sums from overflowing, and so from becoming NaN.
bool can_be_guarded(const Growth& growth);

// For a layer that is fused with an activation that may drop NaN. `residual` is the index of an input that it adds.
void require_no_nan(Node& fused, const Growth& growth, std::optional<size_t> residual = std::nullopt);

// Checks all that was required. Bounds are followed through the weights, so that one measurement serves many layers,
// and the graph's inputs are measured on the host. If the graph measures anything, that becomes its first output.
Guards insert_guards(Graph& graph);

}  // namespace mpsrun
