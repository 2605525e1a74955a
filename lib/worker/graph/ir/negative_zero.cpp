#include "graph/ir/negative_zero.h"

#include <ATen/ops/view_as_real.h>
#include <torch/csrc/jit/ir/constants.h>

#include <cmath>

#include "data/tensor/nested.h"

namespace mpsrun {
namespace {

bool is_negative_zero(double number) { return number == 0 && std::signbit(number); }

bool has_negative_zero(const c10::IValue& leaf) {
  if (leaf.isDouble()) return is_negative_zero(leaf.toDouble());
  if (leaf.isComplexDouble())
    return is_negative_zero(leaf.toComplexDouble().real()) || is_negative_zero(leaf.toComplexDouble().imag());
  if (!leaf.isTensor()) return false;
  at::Tensor values = leaf.toTensor();
  if (!values.defined() || !values.is_cpu() || values.layout() != at::kStrided || values.is_nested()) return false;
  if (values.is_complex()) values = at::view_as_real(values.resolve_conj());
  if (c10::isFloat8Type(values.scalar_type())) values = values.to(at::kFloat);
  return values.is_floating_point() && values.signbit().logical_and_(values.eq(0)).any().item<bool>();
}

}  // namespace

bool holds_negative_zero(const Node* node) {
  if (node->kind() != c10::prim::Constant) return false;
  const c10::IValue value = torch::jit::toIValue(node->output()).value_or(c10::IValue());
  bool found = false;
  if (!value.isIntList() && !value.isObject())
    visit_leaves(value, "", [&](const std::string& /*name*/, const c10::IValue& leaf) {
      found = found || has_negative_zero(leaf);
    });
  return found;
}

}  // namespace mpsrun
