#include "tasks/arguments/sample_padding.h"

#include <ATen/ops/arange.h>

#include "tasks/arguments/text_roles.h"

namespace mpsrun {
namespace {

// Fewer equal ids may be chance, in a sample of random ones.
constexpr int64_t least_ids_under_mask = 2;
constexpr int64_t least_ids_at_an_end = 3;

std::optional<int64_t> only_value_of(const at::Tensor& values) {
  return is_uniform(values) ? std::optional(values.flatten()[0].item<int64_t>()) : std::nullopt;
}

std::optional<at::Tensor> places_under_mask(LoadedModel& model, const TensorHints& hints) {
  for (const auto& [name, hint] : hints) {
    const auto sample = hint.role && is_mask(*hint.role) ? sample_rows(model, name) : std::nullopt;
    if (!sample) continue;
    at::Tensor is_padding = hint.role == TextRole::Mask ? sample->eq(0) : sample->ne(0);
    if (is_padding.any().item<bool>()) return is_padding;
  }
  return std::nullopt;
}

// Those of an id that is repeated at the start or at the end of a text.
std::optional<at::Tensor> places_of_repeats(const at::Tensor& ids) {
  if (ids.size(1) <= least_ids_at_an_end) return std::nullopt;
  for (const at::Tensor& row : ids.unbind()) {
    if (is_uniform(row)) continue;
    for (const int64_t start : {int64_t{0}, -least_ids_at_an_end}) {
      if (const auto id = only_value_of(row.narrow(0, start, least_ids_at_an_end))) return ids.eq(*id);
    }
  }
  return std::nullopt;
}

}  // namespace

SamplePadding padding_of_sample(LoadedModel& model, const std::string& ids_name, const TensorHints& hints) {
  const std::optional<at::Tensor> ids = sample_rows(model, ids_name);
  std::optional<at::Tensor> places = places_under_mask(model, hints);
  if (!places && ids) places = places_of_repeats(*ids);
  if (!places) return {};
  SamplePadding found;
  const bool is_left = places->select(1, 0).any().item<bool>();
  if (is_left == places->select(1, -1).any().item<bool>()) return found;
  found.is_left = is_left;
  if (ids && ids->sizes() == places->sizes() && !is_uniform(*ids) &&
      places->count_nonzero().item<int64_t>() >= least_ids_under_mask)
    found.id = only_value_of(ids->masked_select(*places));
  for (const auto& [name, hint] : hints) {
    const auto positions = hint.role == TextRole::Positions ? sample_rows(model, name) : std::nullopt;
    if (!positions || positions->size(1) != places->size(1) || is_uniform(*positions)) continue;
    found.positions_count_padding = is_uniform(positions->sub(at::arange(positions->size(1))));
    if (!found.positions_count_padding && positions->sizes() == places->sizes())
      found.position = only_value_of(positions->masked_select(*places));
  }
  return found;
}

}  // namespace mpsrun
