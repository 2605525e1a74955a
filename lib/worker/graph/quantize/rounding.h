// Rounds a floating matrix to 8 or 4 bits, a few rows at a time.
#pragma once

#include "graph/quantize/packed_weight.h"

namespace mpsrun {

// With one symmetric scale for each row, which is all that MPS's kernel takes.
PackedWeight in_8_bits(const at::Tensor& matrix);

PackedWeight in_4_bits(const at::Tensor& matrix, int64_t group_size);

// The peaks of its rows over its root mean square. The error of rounding it is in proportion to that.
// Not finite if a value is not, or if all are zero.
double crest_factor(const at::Tensor& matrix);

// The same values in 4 bits, if its 8-bit codes all lie between -8 and 7.
std::optional<PackedWeight> in_halves_of_bytes(const PackedWeight& weight);

// A copy that the system can page out, as it can a model's file. Throws CannotWrite.
PackedWeight in_temporary_file(const PackedWeight& weight);

}  // namespace mpsrun
