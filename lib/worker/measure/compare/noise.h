// Gives each value a tolerance of its own, from how far rounding moves that very value. docs/comparison.md says how.
#pragma once

#include "measure/compare/compare.h"
#include "measure/compare/perturbation.h"

namespace mpsrun {

// What earlier calls have shown, for each output as a share of its scale. It spares a batch most runs with noise.
using NoiseMemory = std::map<std::string, at::Tensor>;

// Turns a call's outputs into what is compared, such as every tenth value.
using Reshaping = std::function<Leaves(const Leaves&)>;

// Of one call. It measures only while a comparison needs more, and keeps the result for the next one.
class RoundingNoise {
 public:
  RoundingNoise(Rerun on_cpu, Precision precision, NoiseMemory* memory = nullptr)
      : on_cpu_(std::move(on_cpu)), precision_(std::move(precision)), memory_(memory) {}

  const Rerun& on_cpu() const { return on_cpu_; }

  // `compare_leaves`, where no value's atol is larger than its own noise calls for.
  std::vector<LeafComparison> compare(const Leaves& actual, const Leaves& wanted, Criteria criteria,
                                      const Reshaping& reshaping = {});

 private:
  bool measure_once_more();
  void add(const Leaves& perturbed, double gain);
  Sensitivities known_for(const Leaves& wanted, const std::vector<LeafComparison>& loose,
                          const Reshaping& reshaping) const;
  void remember(const Leaves& wanted, const std::vector<LeafComparison>& loose) const;

  Rerun on_cpu_;
  Precision precision_;
  NoiseMemory* memory_;
  std::optional<PerturbedCall> call_;
  int runs_ = 0;
  Leaves measured_;  // The sensitivity of each value, for the outputs that a run has shown it for.
};

}  // namespace mpsrun
