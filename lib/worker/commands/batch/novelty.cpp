#include "commands/batch/novelty.h"

#include <span>

#include "base/fingerprint.h"
#include "base/text.h"

namespace mpsrun {
namespace {

constexpr int64_t most_values_read_directly = 4096;

// Halves overflow, and approximations fail, only for large values.
constexpr double new_magnitude_factor = 4;

bool is_finite(const at::Tensor& values) {
  // This runs for every item, and an operator's call costs more than reading an embedding.
  if (values.scalar_type() == at::kFloat && values.is_contiguous() && values.numel() <= most_values_read_directly) {
    const std::span floats(values.const_data_ptr<float>(), static_cast<size_t>(values.numel()));
    return std::ranges::all_of(floats, [](float value) { return std::isfinite(value); });
  }
  return std::isfinite(values.sum(at::kDouble).item<double>());
}

struct NonFiniteValues {
  std::set<std::string> masked_outputs;
  std::string gaps;
  bool fill_an_output = false;
};

NonFiniteValues non_finite_values_of(const BoundItem& item) {
  NonFiniteValues found;
  for (const auto& [name, value] : item.outputs) {
    if (value.isDouble() && !std::isfinite(value.toDouble())) found.fill_an_output = true;
    if (!value.isTensor() || !value.toTensor().is_floating_point() || is_finite(value.toTensor())) continue;
    const at::Tensor values = value.toTensor().to(at::kDouble);
    found.fill_an_output = found.fill_an_output || !values.isfinite().any().item<bool>();
    if (values.isneginf().any().item<bool>()) found.masked_outputs.insert(name);
    const at::Tensor places = values.isnan().to(at::kByte).add_(values.isposinf(), 2).contiguous();
    if (!places.any().item<bool>()) continue;
    found.gaps += name + fingerprint({static_cast<const char*>(places.const_data_ptr()), places.nbytes()});
  }
  return found;
}

std::optional<int64_t> padded_length(const BoundItem& item) {
  const std::optional<TextSlots>& slots = item.arguments.prepared.text;
  if (!item.padded || !slots) return std::nullopt;
  return item.arguments.values[slots->ids].toTensor().size(-1);
}

}  // namespace

bool Novelty::has_new_path(const BoundItem& item) const { return !std::ranges::includes(paths_, item.paths); }

bool Novelty::has_far_larger_input(const BoundItem& item) const {
  for (size_t i = 0; i < item.magnitudes.size(); ++i) {
    if (item.magnitudes[i] > new_magnitude_factor * (magnitudes_.contains(i) ? magnitudes_.at(i) : 0)) return true;
  }
  return false;
}

bool Novelty::is_new(const BoundItem& item) const {
  const std::optional<int64_t> length = padded_length(item);
  if (length && !padded_lengths_.contains(*length)) return true;
  if (has_far_larger_input(item) || has_new_path(item)) return true;
  const NonFiniteValues found = non_finite_values_of(item);
  return found.fill_an_output || (!found.gaps.empty() && found.gaps != usual_gaps_) ||
         !std::ranges::includes(masked_outputs_, found.masked_outputs);
}

void Novelty::note_check(const BoundItem& item) {
  if (const auto length = padded_length(item)) padded_lengths_.insert(*length);
  for (size_t i = 0; i < item.magnitudes.size(); ++i) magnitudes_[i] = std::max(magnitudes_[i], item.magnitudes[i]);
  paths_.insert(item.paths.begin(), item.paths.end());
  NonFiniteValues found = non_finite_values_of(item);
  masked_outputs_.merge(found.masked_outputs);
  usual_gaps_ = usual_gaps_.value_or(found.gaps) == found.gaps ? found.gaps : "";
}

}  // namespace mpsrun
