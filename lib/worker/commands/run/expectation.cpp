#include "commands/run/expectation.h"

#include "base/text.h"
#include "data/formats/json_values.h"

namespace mpsrun {
namespace {

// An image's levels are rounded, and those of a right result may fall to either side.
constexpr double level_tolerance = 1;

// Text does not tell a dtype.
c10::IValue typed_like(const c10::IValue& saved, const c10::IValue& actual) {
  if (!actual.isTensor()) return saved;
  const at::Tensor& model = actual.toTensor();
  if (model.is_floating_point()) return saved.toTensor().to(at::kDouble);
  return in_fitting_dtype(saved.toTensor(), model.scalar_type());
}

}  // namespace

std::vector<LeafComparison> compare_with_expected(const Leaves& outputs, const Expected& expected,
                                                  const MediaOutput& media, Criteria criteria, RoundingNoise& noise) {
  const auto stored = [&](const Leaves& leaves) {
    Findings unused;
    return expected.reshaping ? as_stored(*expected.reshaping, leaves, media, unused) : leaves;
  };
  Leaves actual = stored(outputs);
  std::erase_if(actual, [&](const Leaf& leaf) { return !leaf.value.isTensor() && !expected.may_hold_plain_values; });
  const auto leaf_named = [&](const std::string& name) {
    return std::ranges::find_if(actual, [&](const Leaf& leaf) { return names_output(name, leaf.name); });
  };
  const bool by_name =
      std::ranges::any_of(expected.leaves, [&](const Leaf& saved) { return leaf_named(saved.name) != actual.end(); });
  Leaves wanted;
  for (const auto& [name, value] : expected.leaves) {
    const auto leaf = by_name ? leaf_named(name)
                              : actual.begin() + static_cast<std::ptrdiff_t>(std::min(wanted.size(), actual.size()));
    if (leaf == actual.end()) {
      wanted.push_back({name.empty() ? concat("arr_", wanted.size()) : name, value});
    } else {
      wanted.push_back({leaf->name, expected.has_dtypes ? value : typed_like(value, leaf->value)});
    }
  }
  criteria.floats_may_differ_in_dtype = true;
  if (expected.reshaping == OutputFormat::Png && criteria.options.atol.empty())
    criteria.options.atol = {{"", level_tolerance}};
  // Pixels and samples are all of one kind, and their file has rounded them all alike.
  const bool is_medium = expected.reshaping == OutputFormat::Png || expected.reshaping == OutputFormat::Wav;
  std::vector<LeafComparison> results =
      is_medium ? compare_leaves(actual, wanted, criteria) : noise.compare(actual, wanted, criteria, stored);
  for (LeafComparison& result : results) result.against = Baseline::Expected;
  return results;
}

}  // namespace mpsrun
