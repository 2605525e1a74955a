#include "commands/run/expectation.h"

#include "base/text.h"
#include "data/formats/json_values.h"
#include "protocol/answer_words.h"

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

Leaves named_like(const Leaves& actual, const Expected& expected) {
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
  return wanted;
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
  const Leaves wanted = named_like(actual, expected);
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

std::optional<Expected> read_expectation(const Job& job) {
  if (job.expect.empty() || job.update) return std::nullopt;
  std::error_code unreadable;
  if (job.in_suite && !std::filesystem::exists(job.expect, unreadable) && !unreadable)
    throw Error(ExitCode::BadInput, concat("the expected outputs, ", job.expect, ", do not exist"),
                "mpsrun test --update records them.");
  return read_expected(job.expect);
}

std::optional<TaskAnswer> expected_answer(const Expected& expected, const Leaves& outputs, bool differ,
                                          const Answerer& answerer, const Prepared& inputs) {
  if (expected.answer || !differ) return expected.answer;
  const Leaves wanted = named_like(outputs, expected);
  Leaves earlier = outputs;
  for (Leaf& leaf : earlier) {
    if (!leaf.value.isTensor()) continue;
    const auto saved = std::ranges::find(wanted, leaf.name, &Leaf::name);
    if (saved == wanted.end() || !saved->value.isTensor() ||
        saved->value.toTensor().sizes() != leaf.value.toTensor().sizes())
      return std::nullopt;
    leaf.value = saved->value;
  }
  try {
    return answerer.answer(earlier, inputs).whole_answer();
  } catch (const Error&) {
    return std::nullopt;  // The values then tell of the difference.
  }
}

void require_same_answer(const std::optional<TaskAnswer>& earlier, const std::optional<TaskAnswer>& answer,
                         const std::string& file) {
  if (const auto change = change_of_answer(earlier.value_or(TaskAnswer()), answer.value_or(TaskAnswer())))
    throw Error(ExitCode::Mismatch, "the answer " + *change, concat("The earlier one is that of ", file, '.'));
}

}  // namespace mpsrun
