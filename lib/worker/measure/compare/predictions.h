// How near the predictions of two language models are for one text, for `compare`.
#pragma once

#include <ATen/core/Tensor.h>

#include <span>

#include "protocol/answer.h"

namespace mpsrun {

class PredictionTotals {
 public:
  // The logits of both for some positions, and the tokens that follow each of those, as far as the text goes. Throws
  // BadInput if they cannot be paired, and Mismatch if either gives no probabilities.
  void add(const at::Tensor& first, const at::Tensor& second, std::span<const int64_t> next_tokens);

  OutputAgreement agreement() const;
  const PredictionSums& sums() const { return sums_; }

 private:
  OutputAgreement agreement_{.name = "logits"};
  PredictionSums sums_;
  double product_ = 0;
  double first_squares_ = 0;
  double second_squares_ = 0;
};

}  // namespace mpsrun
