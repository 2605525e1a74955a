// Compares outputs with those that --expect names.
#pragma once

#include "data/formats/expected_file.h"
#include "measure/compare/noise.h"

namespace mpsrun {

// Saved leaves are paired with the outputs by name where the file has any of their names, and otherwise in order.
std::vector<LeafComparison> compare_with_expected(const Leaves& outputs, const Expected& expected,
                                                  const MediaOutput& media, Criteria criteria, RoundingNoise& noise);

}  // namespace mpsrun
