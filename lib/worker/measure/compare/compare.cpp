#include "measure/compare/compare.h"

#include <ATen/ops/full.h>
#include <ATen/ops/view_as_real.h>

#include "base/text.h"
#include "base/wording.h"
#include "data/tensor/dtype.h"

namespace mpsrun {
namespace {

// A mask holds one number, or several that are this many times the size of all others.
constexpr double mask_gap = 100;

// A mask such as -1e9 or finfo.min. No model computes with numbers that low, and works in float16.
constexpr double extreme_mask_level = -1e8;

// "logits" and "output.logits" name that leaf, and "output.1" every leaf under it.
bool selects(const std::string& selector, const std::string& name) {
  const std::string path = name + '.';
  return path.starts_with(selector + '.') || path.starts_with(concat("output.", selector, '.'));
}

std::optional<double> override_for(const std::vector<ToleranceOverride>& overrides, const std::string& name) {
  std::optional<double> for_all;
  std::optional<double> for_this;
  for (const auto& [selector, value] : overrides) {
    if (selector.empty()) {
      for_all = value;
    } else if (selects(selector, name)) {
      for_this = value;
    }
  }
  return for_this ? for_this : for_all;
}

Precision precision_for(std::string name, const Criteria& criteria) {
  while (!criteria.precision_of_outputs.contains(name)) {
    if (!contains(name, ".")) return criteria.precision;
    name.resize(name.rfind('.'));
  }
  return criteria.precision_of_outputs.at(name);
}

int64_t count(const at::Tensor& flags) { return flags.count_nonzero().item<int64_t>(); }

double largest(const at::Tensor& values) { return values.numel() == 0 ? 0 : values.max().item<double>(); }

// The root mean square of the values that carry information.
double scale_of(const at::Tensor& actual, const at::Tensor& wanted) {
  const at::Tensor telling = wanted.isfinite().logical_and(wanted.ne(0));
  const at::Tensor values =
      wanted.masked_select(telling.logical_and(masked_places(actual, wanted).logical_not())).abs();
  const double peak = largest(values);
  return peak == 0 ? 0 : peak * values.div(peak).square().mean().sqrt().item<double>();
}

// Up, to the two digits that are printed.
double round_up(double value) {
  const double unit = std::pow(10.0, std::floor(std::log10(value)) - 1);
  return std::strtod(format_number((std::floor(value / unit) + 1) * unit, 2).c_str(), nullptr);
}

std::string describe_special_values(const at::Tensor& actual, const at::Tensor& wanted) {
  if (const int64_t nans = count(actual.isnan().ne(wanted.isnan())); nans > 0) {
    return concat("NaN on only one side in ", nans, " of ", wanted.numel(), " values");
  }
  const int64_t infinities = count(actual.isinf().logical_or(wanted.isinf()).logical_and(actual.ne(wanted)));
  return infinities == 0 ? "" : concat("infinity on only one side in ", infinities, " of ", wanted.numel(), " values");
}

// The atol of each value.
at::Tensor allowance_for(const LeafComparison& leaf, const Precision& precision, const Criteria& criteria) {
  const auto for_all = [](double atol) { return at::full({}, atol, at::kDouble); };
  if (const auto given = override_for(criteria.options.atol, leaf.name)) return for_all(*given);
  if (!leaf.scale || (criteria.allows_only_rounding && !override_for(criteria.options.rtol, leaf.name)))
    return for_all(0);
  const double most = precision.tolerance() * *leaf.scale;
  const auto sensitivity = criteria.sensitivities.find(leaf.name);
  if (sensitivity == criteria.sensitivities.end()) return for_all(most);
  // GPUs flush what is below the smallest normal number to zero.
  return sensitivity->second.mul(Precision::noise_margin * precision.noise())
      .clamp_(std::numeric_limits<float>::min(), most);
}

double default_rtol(const LeafComparison& leaf, const Precision& precision, const Criteria& criteria) {
  if (!leaf.scale) return 0;
  const bool is_strict = criteria.allows_only_rounding && !override_for(criteria.options.atol, leaf.name);
  return is_strict ? precision.rounding() : precision.tolerance();
}

void compare_values(const at::Tensor& actual_tensor, const at::Tensor& wanted_tensor, const Criteria& criteria,
                    LeafComparison& result) {
  const at::Tensor actual = as_doubles(actual_tensor);
  const at::Tensor wanted = as_doubles(wanted_tensor);
  const bool inexact = is_inexact(wanted_tensor);
  Precision precision = precision_for(result.name, criteria);
  if (inexact) {
    for (const at::Tensor& side : {actual_tensor, wanted_tensor})
      precision = coarser(precision, Precision::of(side.scalar_type()));
    result.scale = scale_of(actual, wanted);
  }
  const at::Tensor allowance = allowance_for(result, precision, criteria);
  const double rtol =
      override_for(criteria.options.rtol, result.name).value_or(default_rtol(result, precision, criteria));

  const at::Tensor unmeasurable = actual.isfinite().logical_and(wanted.isfinite()).logical_not();
  const at::Tensor error = absolute_difference(actual_tensor, wanted_tensor).masked_fill_(unmeasurable, 0);
  const at::Tensor excess = error.sub(wanted.abs().mul_(rtol)).masked_fill_(unmeasurable, 0);
  const at::Tensor fails = excess.gt(allowance);
  const int64_t differing = count(fails);
  result.message = describe_special_values(actual, wanted);
  result.status = differing > 0 || !result.message.empty() ? Status::Mismatch : Status::Match;
  if (!inexact && largest(error) == 0) return;

  result.max_abs_error = largest(error);
  // Of the values that fail, or else of those that need one.
  result.atol =
      largest(allowance.dim() == 0 ? allowance : allowance.masked_select(differing > 0 ? fails : excess.gt(0)));
  result.rtol = rtol;
  if (differing == 0 || !result.message.empty()) return;
  result.differing = differing;
  result.message = concat(differing, " of ", count_of(static_cast<size_t>(wanted.numel()), "value"),
                          differing == 1 ? " differs" : " differ");
  result.passing_atol = round_up(largest(excess));
}

// A cast to float16 clamps such a mask to -65504, which hides as much. Two of them add up to -inf.
at::Tensor with_masks_as_clamped(const at::Tensor& wanted, const at::Tensor& actual) {
  if (!wanted.is_floating_point() || !actual.is_floating_point()) return wanted;
  const double nearly_lowest = 0.99 * std::numeric_limits<at::Half>::lowest();
  const at::Tensor ours = as_doubles(actual);
  const at::Tensor theirs = as_doubles(wanted);
  const at::Tensor is_masked = theirs.le(extreme_mask_level).logical_and_(theirs.isfinite());
  const at::Tensor is_clamped =
      ours.le(nearly_lowest).logical_and_(ours.gt(extreme_mask_level)).logical_and_(is_masked);
  if (count(is_clamped) == 0 || count(is_masked) == wanted.numel()) return wanted;
  return actual.to(wanted.scalar_type()).where(is_clamped.logical_or(is_masked.logical_and(ours.isneginf())), wanted);
}

std::string describe(const c10::IValue& value) {
  if (value.isTensor()) return describe_tensor(value.toTensor());
  return value.isString() ? concat('"', value, '"') : concat(value);
}

std::optional<at::Tensor> as_tensor(const c10::IValue& value) {
  if (value.isTensor()) return value.toTensor();
  if (value.isDouble()) return at::full({}, value.toDouble(), at::kDouble);
  if (value.isInt()) return at::full({}, value.toInt(), at::kLong);
  return std::nullopt;
}

bool dtypes_agree(const at::Tensor& actual, const at::Tensor& wanted, const Criteria& criteria) {
  const bool same_kind = is_inexact(actual) && is_inexact(wanted) && actual.is_complex() == wanted.is_complex();
  return actual.scalar_type() == wanted.scalar_type() || (criteria.floats_may_differ_in_dtype && same_kind);
}

}  // namespace

bool is_inexact(const at::Tensor& tensor) { return tensor.is_floating_point() || tensor.is_complex(); }

at::Tensor as_doubles(const at::Tensor& tensor) {
  return (tensor.is_complex() ? at::view_as_real(tensor.resolve_conj()) : tensor).to(at::kDouble);
}

at::Tensor absolute_difference(const at::Tensor& a, const at::Tensor& b) {
  at::Tensor rounded = as_doubles(a).sub(as_doubles(b)).abs_();
  if (is_inexact(a) || is_inexact(b)) return rounded;
  constexpr double safe_from_overflow = 0x1p62;
  return a.to(at::kLong).sub(b.to(at::kLong)).abs_().to(at::kDouble).where(rounded.lt(safe_from_overflow), rounded);
}

at::Tensor masked_places(const at::Tensor& a, const at::Tensor& b) {
  at::Tensor low = b.le(mask_level).logical_and_(a.le(mask_level)).logical_and_(b.isfinite());
  if (count(low) == 0) return low;
  const at::Tensor ours = a.masked_select(low);
  const at::Tensor theirs = b.masked_select(low);
  if (theirs.min().item<double>() >= 1.01 * largest(theirs)) return low;
  // Rounding would have changed numbers that were computed.
  const double rest = largest(b.masked_select(low.logical_not()).abs().nan_to_num_(0, 0, 0));
  const bool stands_apart = ours.equal(theirs) && rest > 0 && -largest(theirs) >= mask_gap * rest;
  return stands_apart ? low : low.fill_(false);
}

void require_known_outputs(const ComparisonOptions& options, const Leaves& leaves) {
  std::vector<std::string> selectors = options.ignored_outputs;
  for (const auto* overrides : {&options.atol, &options.rtol}) {
    for (const ToleranceOverride& tolerance : *overrides) {
      if (!tolerance.output.empty()) selectors.push_back(tolerance.output);
    }
  }
  const std::vector<std::string> names = texts_of(leaves, &Leaf::name);
  for (const std::string& selector : selectors) {
    if (selector == "state" || is_of_state(selector)) continue;  // It is compared, but is no output.
    if (std::ranges::none_of(names, [&](const std::string& name) { return selects(selector, name); })) {
      throw Error(ExitCode::BadInput, concat("there is no output named '", selector, '\''),
                  concat("The outputs are ", list_some(names, 12), '.'));
    }
  }
}

LeafComparison compare_leaf(const Leaf& actual, const c10::IValue& wanted, const Criteria& criteria) {
  LeafComparison result{.name = actual.name};
  const auto conclude = [&](Status status, const std::string& message) {
    result.status = status;
    result.message = message;
    return result;
  };
  const auto differs = [&] {
    return conclude(Status::Mismatch, concat("is ", describe(actual.value), ", not ", describe(wanted)));
  };
  const auto ours = as_tensor(actual.value);
  const auto theirs = as_tensor(wanted);
  if (ours && theirs && !dtypes_agree(*ours, *theirs, criteria)) return differs();
  if (criteria.random_leaves.contains(actual.name)) {
    const bool spoiled =
        ours && theirs && count(theirs->isfinite().logical_not()) == 0 && count(ours->isfinite().logical_not()) > 0;
    return spoiled ? conclude(Status::Mismatch, "has NaN or infinity, and the CPU's has none")
                   : conclude(Status::Random, "changes with the seed");
  }
  if (!ours || !theirs) return describe(actual.value) == describe(wanted) ? result : differs();
  if (ours->sizes() != theirs->sizes()) return differs();
  const bool was_cast_to_float16 = criteria.floats_may_differ_in_dtype && ours->scalar_type() == at::kHalf;
  compare_values(*ours, was_cast_to_float16 ? with_masks_as_clamped(*theirs, *ours) : *theirs, criteria, result);
  return result;
}

std::vector<LeafComparison> compare_leaves(const Leaves& actual, const Leaves& wanted, const Criteria& criteria) {
  std::map<std::string, c10::IValue> unpaired;
  for (const Leaf& leaf : wanted) unpaired.emplace(leaf.name, leaf.value);
  std::vector<LeafComparison> results;
  const auto add = [&](const std::string& name, const std::function<LeafComparison()>& compare) {
    const bool ignored = std::ranges::any_of(criteria.options.ignored_outputs,
                                             [&](const std::string& selector) { return selects(selector, name); });
    results.push_back(ignored ? LeafComparison{.name = name, .status = Status::Skipped, .message = "ignored"}
                              : compare());
  };
  const auto alone = [&](const std::string& name, const std::string& message) {
    // A random model may also return a random number of leaves.
    const bool random = criteria.random_leaves.contains(name);
    return LeafComparison{.name = name, .status = random ? Status::Random : Status::Mismatch, .message = message};
  };
  for (const Leaf& leaf : actual) {
    const auto other = unpaired.extract(leaf.name);
    add(leaf.name,
        [&] { return other ? compare_leaf(leaf, other.mapped(), criteria) : alone(leaf.name, "should not be there"); });
  }
  for (const auto& missing : unpaired) add(missing.first, [&] { return alone(missing.first, "is missing"); });
  return results;
}

bool agree(const at::Tensor& actual, const at::Tensor& wanted, const Precision& precision) {
  return compare_leaf({"", actual}, wanted, {.precision = precision, .floats_may_differ_in_dtype = true}).status ==
         Status::Match;
}

Status overall_status(const std::vector<LeafComparison>& leaves) {
  for (const Status status : {Status::Mismatch, Status::Random, Status::Match}) {
    if (std::ranges::count(leaves, status, &LeafComparison::status) > 0) return status;
  }
  return Status::Skipped;
}

}  // namespace mpsrun
