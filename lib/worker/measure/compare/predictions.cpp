#include "measure/compare/predictions.h"

#include <ATen/ops/tensor.h>

#include "base/error.h"
#include "base/text.h"

namespace mpsrun {

void PredictionTotals::add(const at::Tensor& first, const at::Tensor& second, std::span<const int64_t> next_tokens) {
  if (first.sizes() != second.sizes())
    throw Error(ExitCode::BadInput, concat("A scores ", first.size(1), " tokens, and B ", second.size(1)));
  const at::Tensor a = first.to(at::kDouble);
  const at::Tensor b = second.to(at::kDouble);
  const at::Tensor log_a = a.log_softmax(1);
  const at::Tensor log_b = b.log_softmax(1);
  for (const auto& [name, logarithms] : {std::pair{'A', log_a}, {'B', log_b}}) {
    if (logarithms.isnan().any().item<bool>())
      throw Error(ExitCode::Mismatch, concat("the logits of ", name, " hold NaN or infinity"));
  }
  sums_.kl_divergence += log_a.exp().mul_(log_a.sub(log_b)).masked_fill_(log_a.isneginf(), 0).sum().item<double>();
  const int64_t known = std::min<int64_t>(a.size(0), std::ssize(next_tokens));
  const at::Tensor targets = at::tensor(at::IntArrayRef(next_tokens.data(), known)).unsqueeze(1);
  sums_.first_loss -= log_a.gather(1, targets).sum().item<double>();
  sums_.second_loss -= log_b.gather(1, targets).sum().item<double>();
  sums_.predicted_tokens += known;

  agreement_.rows += a.size(0);
  agreement_.rows_agreeing += a.argmax(1).eq(b.argmax(1)).sum().item<int64_t>();
  const auto error = a.sub(b).abs_().masked_fill_(a.eq(b), 0).max().item<double>();
  agreement_.max_abs_error = std::max(agreement_.max_abs_error, error);
  const at::Tensor finite_a = a.nan_to_num(0, 0, 0).flatten();
  const at::Tensor finite_b = b.nan_to_num(0, 0, 0).flatten();
  product_ += finite_a.dot(finite_b).item<double>();
  first_squares_ += finite_a.dot(finite_a).item<double>();
  second_squares_ += finite_b.dot(finite_b).item<double>();
}

OutputAgreement PredictionTotals::agreement() const {
  OutputAgreement agreement = agreement_;
  const double lengths = std::sqrt(first_squares_ * second_squares_);
  if (agreement.max_abs_error > 0) agreement.min_cosine = lengths > 0 ? std::min(product_ / lengths, 1.0) : 0;
  return agreement;
}

}  // namespace mpsrun
