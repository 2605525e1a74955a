#include "graph/quantize/choice.h"

#include <cmath>
#include <numeric>

#include "graph/quantize/rounding.h"

namespace mpsrun {
namespace {

constexpr int64_t usual_group = 64;
constexpr int64_t small_group = 32;

// Small models lose the most, and can best spare the memory of small groups.
constexpr double most_weights_of_small_model = 500e6;

// A weight has outliers if its crest factor is this far above the model's median. The worst of those get more bits,
// up to this share of all weights but the embeddings.
constexpr double crest_of_outliers = 1.15;
constexpr double share_with_outliers = 0.05;

// Of all weights. Under int4, the last layer and a table keep 8 bits up to these.
constexpr double largest_share_of_last_layer = 1.0 / 3;
constexpr double largest_share_of_table = 0.02;

double values_in(const FloatingWeight& candidate) { return static_cast<double>(candidate.matrix.numel()); }

std::set<size_t> with_worst_outliers(const std::vector<FloatingWeight>& candidates, const std::vector<double>& crests) {
  std::vector<size_t> order;
  double room = 0;
  for (size_t i = 0; i < candidates.size(); ++i) {
    if (std::isfinite(crests[i])) order.push_back(i);
    if (!candidates[i].is_table) room += share_with_outliers * values_in(candidates[i]);
  }
  std::ranges::stable_sort(order, std::greater(), [&](size_t i) { return crests[i]; });
  std::set<size_t> chosen;
  for (const size_t i : order) {
    if (crests[i] < crest_of_outliers * crests[order[order.size() / 2]] || values_in(candidates[i]) > room) continue;
    room -= values_in(candidates[i]);
    chosen.insert(i);
  }
  return chosen;
}

PackedWeight in_few_bits(const FloatingWeight& candidate, double all_values) {
  const double share = values_in(candidate) / all_values;
  const int64_t columns = candidate.matrix.size(1);
  const bool is_cheap_to_spare = (candidate.gives_outputs && share <= largest_share_of_last_layer) ||
                                 (candidate.is_table && share <= largest_share_of_table);
  if (is_cheap_to_spare || columns % small_group != 0) return in_8_bits(candidate.matrix);
  const bool takes_small_groups = all_values <= most_weights_of_small_model || columns % usual_group != 0;
  return in_4_bits(candidate.matrix, takes_small_groups ? small_group : usual_group);
}

}  // namespace

std::vector<std::optional<PackedWeight>> quantize_weights(const std::vector<FloatingWeight>& candidates, int64_t bits) {
  std::vector<double> crests;
  double all_values = 0;
  for (const FloatingWeight& candidate : candidates) {
    crests.push_back(candidate.matrix.size(1) < small_group ? NAN : crest_factor(candidate.matrix));
    all_values += values_in(candidate);
  }
  const std::set<size_t> with_outliers = with_worst_outliers(candidates, crests);
  std::vector<std::optional<PackedWeight>> packed(candidates.size());
  for (size_t i = 0; i < candidates.size(); ++i) {
    const int64_t own_bits = with_outliers.contains(i) ? 2 * bits : bits;
    if (!std::isfinite(crests[i]) || own_bits > 8) continue;
    packed[i] =
        in_temporary_file(own_bits == 8 ? in_8_bits(candidates[i].matrix) : in_few_bits(candidates[i], all_values));
  }
  return packed;
}

}  // namespace mpsrun
