// Compares outputs leaf by leaf. docs/comparison.md gives the rules.
#pragma once

#include "measure/compare/precision.h"
#include "protocol/options.h"
#include "tensor/leaves.h"

namespace mpsrun {

struct Criteria {
  Precision precision;
  ComparisonOptions options{};
  bool floats_may_differ_in_dtype = false;
  std::set<std::string> random_leaves{};  // Only their dtype and finiteness are checked.
  std::map<std::string, Precision>
      precision_of_outputs{};  // For these and the leaves under them, in place of `precision`.
};

// Throws BadInput if a flag names an output that is not among these.
void require_known_outputs(const ComparisonOptions& options, const Leaves& leaves);

LeafComparison compare_leaf(const Leaf& actual, const c10::IValue& wanted, const Criteria& criteria);

// Pairs leaves by name. One that only one side has is a mismatch.
std::vector<LeafComparison> compare_leaves(const Leaves& actual, const Leaves& wanted, const Criteria& criteria);

bool agree(const at::Tensor& actual, const at::Tensor& wanted, const Precision& precision);

Status overall_status(const std::vector<LeafComparison>& leaves);

}  // namespace mpsrun
