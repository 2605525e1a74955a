// Compares an encoder's outputs with the CPU's, position by position. docs/language-models.md gives the rule.
#pragma once

#include "measure/compare/compare.h"

namespace mpsrun {

// A few frames of a recording magnify rounding a thousandfold, in PyTorch too. So no rule for single values would do.
LeafComparison compare_positions(const Leaf& found, const at::Tensor& right, const Precision& precision);

}  // namespace mpsrun
