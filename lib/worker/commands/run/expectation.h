// Compares outputs with those that --expect names.
#pragma once

#include "data/formats/expected_file.h"
#include "measure/compare/noise.h"
#include "protocol/job.h"
#include "tasks/answerer.h"

namespace mpsrun {

// Saved leaves are paired with the outputs by name where the file has any of their names, and otherwise in order.
std::vector<LeafComparison> compare_with_expected(const Leaves& outputs, const Expected& expected,
                                                  const MediaOutput& media, Criteria criteria, RoundingNoise& noise);

// The file of --expect, unless it is to be written. Throws BadInput.
std::optional<Expected> read_expectation(const Job& job);

// The one that the file holds, or else the one that its outputs give, if they `differ` from these.
std::optional<TaskAnswer> expected_answer(const Expected& expected, const Leaves& outputs, bool differ,
                                          const Answerer& answerer, const Prepared& inputs);

// Throws Mismatch, in words such as "was cat, is espresso".
void require_same_answer(const std::optional<TaskAnswer>& earlier, const std::optional<TaskAnswer>& answer,
                         const std::string& file);

}  // namespace mpsrun
