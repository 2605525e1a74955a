#include "measure/compare/noise.h"

#include <ATen/ops/zeros_like.h>

namespace mpsrun {
namespace {

// Each round makes this many runs, and then the same with the noise mirrored. One of the two passes a ReLU's kink.
constexpr int seeds_in_round = 4;
constexpr std::array round_gains{1.0, 4.0, 16.0};

// For a longer recording, each run with noise would take many times as long as the device does.
constexpr size_t most_pieces_with_noise = 32;

Perturbation perturbation_number(int run) {
  const int round = run / (2 * seeds_in_round);
  const bool is_mirrored = run / seeds_in_round % 2 == 1;
  return {static_cast<uint64_t>((round * seeds_in_round) + (run % seeds_in_round)),
          round_gains.at(round) * (is_mirrored ? -1 : 1)};
}

std::optional<at::Tensor> inexact_values(const Leaves& leaves, const std::string& name) {
  const auto leaf = std::ranges::find(leaves, name, &Leaf::name);
  if (leaf == leaves.end() || !leaf->value.isTensor() || !is_inexact(leaf->value.toTensor())) return std::nullopt;
  return as_doubles(leaf->value.toTensor());
}

// What rounding does to the smallest tenth of the values. It is as much as to the rest only if they are small by
// chance.
double sensitivity_of_small_values(const at::Tensor& sensitivity, const at::Tensor& values) {
  const int64_t count = std::max<int64_t>(values.numel() / 10, 1);
  const at::Tensor smallest = std::get<1>(values.abs().flatten().topk(count, 0, false));
  return sensitivity.flatten().index_select(0, smallest).median().item<double>();
}

}  // namespace

void RoundingNoise::add(const Leaves& perturbed, double gain) {
  for (const Leaf& leaf : perturbed) {
    const auto moved = inexact_values(perturbed, leaf.name);
    const auto clean = call_ ? inexact_values(call_->clean_outputs(), leaf.name) : std::nullopt;
    if (!moved || !clean || moved->sizes() != clean->sizes()) continue;
    const at::Tensor sensitivity =
        moved->sub(*clean).abs_().div_(std::abs(gain) * precision_.noise()).nan_to_num_(HUGE_VAL);
    const auto known = std::ranges::find(measured_, leaf.name, &Leaf::name);
    if (known == measured_.end()) {
      measured_.push_back({leaf.name, sensitivity});
    } else {
      known->value = known->value.toTensor().maximum(sensitivity);
    }
  }
}

bool RoundingNoise::measure_once_more() {
  constexpr int most_runs = 2 * seeds_in_round * static_cast<int>(round_gains.size());
  if (runs_ == most_runs) return false;
  const Perturbation perturbation = perturbation_number(runs_++);
  try {
    if (!call_) call_.emplace(on_cpu_, precision_);
    add(call_->run(perturbation), perturbation.gain);
  } catch (const std::exception&) {
    // A model may refuse what noise makes of its values, such as a matrix that is no longer positive definite.
    if (measured_.empty()) runs_ = most_runs;
  }
  return true;
}

Sensitivities RoundingNoise::known_for(const Leaves& wanted, const std::vector<LeafComparison>& loose,
                                       const Reshaping& reshaping) const {
  const Leaves measured = reshaping && !measured_.empty() ? reshaping(measured_) : measured_;
  Sensitivities known;
  for (const LeafComparison& leaf : loose) {
    const auto values = inexact_values(wanted, leaf.name);
    if (!values || leaf.status != Status::Match) continue;
    std::optional<at::Tensor> own = inexact_values(measured, leaf.name);
    if (runs_ == 0) own = at::zeros_like(*values);
    if (!own || own->numel() != values->numel()) continue;
    own = own->reshape(values->sizes());
    if (memory_ != nullptr && memory_->contains(leaf.name) && memory_->at(leaf.name).sizes() == own->sizes())
      own = own->maximum(memory_->at(leaf.name).mul(leaf.scale.value_or(0)));
    known.emplace(leaf.name, *own);
  }
  return known;
}

void RoundingNoise::remember(const Leaves& wanted, const std::vector<LeafComparison>& loose) const {
  for (const LeafComparison& leaf : loose) {
    const auto values = inexact_values(wanted, leaf.name);
    const auto sensitivity = inexact_values(measured_, leaf.name);
    const double scale = leaf.scale.value_or(0);
    if (!values || !sensitivity || values->sizes() != sensitivity->sizes() || scale == 0) continue;
    // A place may hold a large value for this item, and a small one for the next.
    const at::Tensor share = sensitivity->clamp_max(sensitivity_of_small_values(*sensitivity, *values)).div(scale);
    at::Tensor& kept = (*memory_)[leaf.name];
    kept = kept.defined() && kept.sizes() == share.sizes() ? kept.maximum(share) : share;
  }
}

std::vector<LeafComparison> RoundingNoise::compare(const Leaves& actual, const Leaves& wanted, Criteria criteria,
                                                   const Reshaping& reshaping) {
  std::vector<LeafComparison> loose = compare_leaves(actual, wanted, criteria);
  if (precision_.is_quantized() || on_cpu_.pieces.size() > most_pieces_with_noise) return loose;
  const int runs_before = runs_;
  std::vector<LeafComparison> results;
  do {
    criteria.sensitivities = known_for(wanted, loose, reshaping);
    results = compare_leaves(actual, wanted, criteria);
  } while (!std::ranges::equal(results, loose, {}, &LeafComparison::status, &LeafComparison::status) &&
           measure_once_more());
  if (memory_ != nullptr && runs_ > runs_before) remember(wanted, loose);
  return results;
}

}  // namespace mpsrun
