#include "measure/compare/agreement.h"

#include <ATen/ops/full.h>

#include "base/error.h"
#include "base/text.h"
#include "base/wording.h"
#include "data/tensor/dtype.h"
#include "measure/compare/compare.h"

namespace mpsrun {
namespace {

std::optional<at::Tensor> numbers_in(const c10::IValue& value) {
  if (value.isInt()) return at::full({}, value.toInt(), at::kLong);
  if (value.isScalar() && !value.isComplexDouble()) return at::full({}, value.toScalar().toDouble(), at::kDouble);
  return value.isTensor() ? std::optional(value.toTensor()) : std::nullopt;
}

// Images have their classes in dimension 1, and all else in the last that is longer than 1.
std::optional<int64_t> class_dimension(const at::Tensor& scores) {
  if (!scores.is_floating_point() || scores.numel() == 0) return std::nullopt;
  const int64_t dimension = scores.dim() >= 4 ? 1 : scores.dim() - 1;
  return dimension >= 0 && scores.size(dimension) > 1 ? std::optional(dimension) : std::nullopt;
}

// The least among the items along the first dimension, so that no item hides behind the others.
double least_cosine(const at::Tensor& a, const at::Tensor& b) {
  const int64_t items = a.dim() > 1 && a.numel() > a.size(0) ? a.size(0) : 1;
  // Scaled first, so that no square overflows.
  const auto unit = [&](const at::Tensor& values) {
    const at::Tensor rows = values.reshape({items, -1});
    const at::Tensor scaled = rows.div(rows.abs().amax(1, true));
    return scaled.div(scaled.norm(2, 1, true));
  };
  const at::Tensor is_equal = a.eq(b).reshape({items, -1}).all(1);
  return unit(a).mul(unit(b)).sum(1).nan_to_num_(0).clamp_(-1, 1).masked_fill_(is_equal, 1).min().item<double>();
}

OutputAgreement agreement_of(const Leaf& first, const Leaf& second) {
  OutputAgreement agreement{first.name};
  const OutputAgreement opposite{first.name, HUGE_VAL, -1};
  const auto exact_a = numbers_in(first.value);
  const auto exact_b = numbers_in(second.value);
  if (!exact_a || !exact_b)
    return !exact_a && !exact_b && exact_text(first.value) == exact_text(second.value) ? agreement : opposite;
  const at::Tensor a = as_doubles(*exact_a);
  const at::Tensor b = as_doubles(*exact_b);
  if (a.sizes() != b.sizes()) {
    throw Error(ExitCode::Mismatch,
                concat(first.name, " is ", format_shape(a.sizes().vec()), " in the first model, and ",
                       format_shape(b.sizes().vec()), " in the second"),
                concat("--ignore-output ", first.name, " leaves it out."));
  }
  // NaN and infinity agree only with their like.
  const at::Tensor finite = a.isfinite().logical_and(b.isfinite());
  const bool others_agree = finite.logical_or(a.eq(b)).logical_or(a.isnan().logical_and(b.isnan())).all().item<bool>();
  if (!others_agree) {
    agreement = opposite;
  } else if (finite.any().item<bool>()) {
    agreement.max_abs_error = absolute_difference(*exact_a, *exact_b).masked_select(finite).max().item<double>();
    // Beside a mask's entries, no other value would change the angle.
    const at::Tensor left_out = finite.logical_not().logical_or(masked_places(a, b));
    agreement.min_cosine = least_cosine(a.masked_fill(left_out, 0), b.masked_fill(left_out, 0));
  }
  if (const auto dimension = first.value.isTensor() ? class_dimension(first.value.toTensor()) : std::nullopt) {
    const at::Tensor same = a.argmax(dimension)
                                .eq(b.argmax(dimension))
                                .logical_and(a.isnan().any(*dimension).eq(b.isnan().any(*dimension)));
    agreement.rows = same.numel();
    agreement.rows_agreeing = same.count_nonzero().item<int64_t>();
  } else if (!is_inexact(*exact_a) && !is_inexact(*exact_b)) {
    // The model has picked the classes itself.
    agreement.rows = a.numel();
    agreement.rows_agreeing = absolute_difference(*exact_a, *exact_b).eq(0).count_nonzero().item<int64_t>();
  }
  return agreement;
}

}  // namespace

std::vector<std::string> outputs_of_one_number(const Leaves& outputs) {
  std::vector<std::string> names;
  for (const Leaf& leaf : outputs) {
    const auto numbers = numbers_in(leaf.value);
    if (numbers && numbers->numel() == 1 && !numbers->is_complex()) names.push_back(leaf.name);
  }
  return names;
}

std::vector<OutputAgreement> measure_agreement(const Leaves& first, const Leaves& second) {
  if (first.size() != second.size()) {
    throw Error(ExitCode::BadInput,
                concat("the first model gives ", count_of(first.size(), "output"), ", and the second ", second.size()),
                "--ignore-output NAME leaves one out.");
  }
  const auto namesake = [&](const Leaf& leaf) { return std::ranges::find(second, leaf.name, &Leaf::name); };
  const bool by_name = std::ranges::all_of(first, [&](const Leaf& leaf) { return namesake(leaf) != second.end(); });
  std::vector<OutputAgreement> agreements(first.size());
  for (size_t i = 0; i < first.size(); ++i)
    agreements[i] = agreement_of(first[i], by_name ? *namesake(first[i]) : second[i]);
  return agreements;
}

}  // namespace mpsrun
