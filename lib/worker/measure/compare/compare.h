// Compares outputs leaf by leaf. docs/comparison.md gives the rules.
#pragma once

#include "data/tensor/leaves.h"
#include "measure/compare/precision.h"
#include "protocol/options.h"

namespace mpsrun {

inline bool is_of_state(const std::string& leaf_name) { return leaf_name.starts_with("state."); }

// Attention masks and their like hold numbers from here down.
constexpr double mask_level = -1e4;

// For an output, how far each value moves for a relative change of 1 in the operands that it is computed from.
using Sensitivities = std::map<std::string, at::Tensor>;

struct Criteria {
  Precision precision;
  ComparisonOptions options{};
  bool floats_may_differ_in_dtype = false;
  std::set<std::string> random_leaves{};  // Only their dtype and finiteness are checked.
  std::map<std::string, Precision>
      precision_of_outputs{};         // For these and the leaves under them, in place of `precision`.
  Sensitivities sensitivities{};      // Without them, all values of an output share its scale.
  bool allows_only_rounding = false;  // In place of the default tolerance.
};

bool is_inexact(const at::Tensor& tensor);

// A complex number becomes its two parts, in a new last dimension.
at::Tensor as_doubles(const at::Tensor& tensor);

// In doubles, and exact for integers that doubles cannot tell apart.
at::Tensor absolute_difference(const at::Tensor& a, const at::Tensor& b);

// Where both hold what a mask has filled in, which says nothing of the other values. Both are doubles.
at::Tensor masked_places(const at::Tensor& a, const at::Tensor& b);

// Throws BadInput if a flag names an output that is not among these.
void require_known_outputs(const ComparisonOptions& options, const Leaves& leaves);

LeafComparison compare_leaf(const Leaf& actual, const c10::IValue& wanted, const Criteria& criteria);

// Pairs leaves by name. One that only one side has is a mismatch.
std::vector<LeafComparison> compare_leaves(const Leaves& actual, const Leaves& wanted, const Criteria& criteria);

bool agree(const at::Tensor& actual, const at::Tensor& wanted, const Precision& precision);

Status overall_status(const std::vector<LeafComparison>& leaves);

}  // namespace mpsrun
