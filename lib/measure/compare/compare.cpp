#include "measure/compare/compare.h"

#include <ATen/ops/full.h>
#include <ATen/ops/view_as_real.h>

#include "base/text.h"
#include "base/wording.h"
#include "tensor/dtype.h"

namespace mpsrun {
namespace {

// Attention masks and their like hold numbers below this, which say nothing of an output's scale.
constexpr double mask_level = -1e4;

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

bool is_inexact(const at::Tensor& tensor) { return tensor.is_floating_point() || tensor.is_complex(); }

at::Tensor as_doubles(const at::Tensor& tensor) {
  return (tensor.is_complex() ? at::view_as_real(tensor.resolve_conj()) : tensor).to(at::kDouble).flatten();
}

int64_t count(const at::Tensor& flags) { return flags.count_nonzero().item<int64_t>(); }

double largest(const at::Tensor& values) { return values.numel() == 0 ? 0 : values.max().item<double>(); }

// The root mean square of the values that carry information.
double scale_of(const at::Tensor& actual, const at::Tensor& wanted) {
  const at::Tensor masked = wanted.le(mask_level).logical_and(actual.le(mask_level));
  const at::Tensor telling = wanted.isfinite().logical_and(wanted.ne(0));
  // A mask's entries are all alike, and those of an output that merely is very negative are not.
  const at::Tensor lowest = wanted.masked_select(masked.logical_and(telling));
  const bool is_mask = lowest.numel() > 0 && lowest.min().item<double>() >= 1.01 * largest(lowest);
  const at::Tensor values = wanted.masked_select(is_mask ? telling.logical_and(masked.logical_not()) : telling).abs();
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

void compare_values(const at::Tensor& actual_tensor, const at::Tensor& wanted_tensor, const Criteria& criteria,
                    LeafComparison& result) {
  const at::Tensor actual = as_doubles(actual_tensor);
  const at::Tensor wanted = as_doubles(wanted_tensor);
  const bool inexact = is_inexact(wanted_tensor);
  const double tolerance =
      !inexact ? 0
               : coarser(precision_for(result.name, criteria), coarser(Precision::of(actual_tensor.scalar_type()),
                                                                       Precision::of(wanted_tensor.scalar_type())))
                     .tolerance();
  if (inexact) result.scale = scale_of(actual, wanted);
  const double atol = override_for(criteria.options.atol, result.name).value_or(tolerance * result.scale.value_or(0));
  const double rtol = override_for(criteria.options.rtol, result.name).value_or(tolerance);

  const at::Tensor unmeasurable = actual.isfinite().logical_and(wanted.isfinite()).logical_not();
  at::Tensor error = actual.sub(wanted).abs_().masked_fill_(unmeasurable, 0);
  // Doubles cannot tell large integers apart.
  if (!inexact) error = error.maximum(as_doubles(actual_tensor.ne(wanted_tensor)));
  const at::Tensor excess = error.sub(wanted.abs().mul_(rtol)).masked_fill_(unmeasurable, 0);
  const int64_t differing = count(excess.gt(atol));
  result.message = describe_special_values(actual, wanted);
  result.status = differing > 0 || !result.message.empty() ? Status::Mismatch : Status::Match;
  if (!inexact && largest(error) == 0) return;

  result.max_abs_error = largest(error);
  result.atol = atol;
  result.rtol = rtol;
  if (differing == 0 || !result.message.empty()) return;
  result.differing = differing;
  result.message = concat(differing, " of ", count_of(static_cast<size_t>(wanted.numel()), "value"),
                          differing == 1 ? " differs" : " differ");
  result.passing_atol = round_up(largest(excess));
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

void require_known_outputs(const ComparisonOptions& options, const Leaves& leaves) {
  std::vector<std::string> selectors = options.ignored_outputs;
  for (const auto* overrides : {&options.atol, &options.rtol}) {
    for (const ToleranceOverride& tolerance : *overrides) {
      if (!tolerance.output.empty()) selectors.push_back(tolerance.output);
    }
  }
  const std::vector<std::string> names = texts_of(leaves, &Leaf::name);
  for (const std::string& selector : selectors) {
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
  compare_values(*ours, *theirs, criteria, result);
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
