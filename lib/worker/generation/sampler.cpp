#include "generation/sampler.h"

#include <ATen/ops/full.h>
#include <ATen/ops/tensor.h>
#include <ATen/ops/zeros.h>

#include <iomanip>

#include "base/fingerprint.h"
#include "base/text.h"
#include "data/tensor/foreign_elements.h"

namespace mpsrun {
namespace {

constexpr double lowest_temperature = 1e-20;

// More than sums of probabilities lose in float32.
constexpr double rounding_of_shares = 1e-4;

constexpr const char* penalty_source = R"(
  scores = torch.where(seen, torch.where(scores < 0, scores * PENALTY, scores / PENALTY), scores))";

constexpr const char* timestamp_source = R"(
  words, stamps = scores[:FIRST_STAMP], scores[FIRST_STAMP:]
  scores = torch.cat([words.masked_fill(stamps.logsumexp(0, True) > words.max(0, True)[0], float("-inf")), stamps]))";

constexpr const char* greedy_source = R"(
  peak, token = scores.max(0, True))";

// Each filter keeps the start of the ranking, as far as `limits` says: the draw, top-p, and the logarithm of min-p.
// As in transformers, top-k keeps all that tie with the last.
constexpr const char* random_source = R"(
  peak = scores.max(0, True)[0]
  costs, order = torch.sort(-scores, stable=True, dim=0, descending=False)
  logarithms = (-costs - peak) / TEMPERATURE
  last = min(TOP_K, costs.size(0)) - 1
  weights = logarithms.exp() * (costs <= costs[last])
  sums = weights.cumsum(0)
  kept = (sums - weights < limits[1] * sums[-1]) & (logarithms >= limits[2]) & (weights > 0)
  rank = (kept & (sums < limits[0] * (sums * kept).max())).sum(0, True)
  token = order.index_select(0, rank))";

bool has_penalty(const Sampling& sampling) { return sampling.repetition_penalty != 1; }

std::string source_of(const Sampling& sampling) {
  const auto literal = [](double number) { return concat(std::scientific, std::setprecision(17), number); };
  std::string source = concat(
      "def forward(self, logits, bias", has_penalty(sampling) ? ", seen" : "", sampling.is_random ? ", limits" : "",
      "):\n  scores = logits.flatten().float() + bias", has_penalty(sampling) ? penalty_source : "",
      sampling.first_timestamp ? timestamp_source : "", sampling.is_random ? random_source : greedy_source,
      "\n  return token.unsqueeze(0), token.masked_fill((peak - peak) != 0, -1), scores\n");
  source = replace_all(source, "FIRST_STAMP", concat(sampling.first_timestamp.value_or(0)));
  source = replace_all(source, "PENALTY", literal(sampling.repetition_penalty));
  source = replace_all(source, "TEMPERATURE", literal(std::max(sampling.temperature, lowest_temperature)));
  return replace_all(source, "TOP_K", concat(sampling.top_k == 0 ? INT32_MAX : sampling.top_k));
}

at::Tensor dense_bias(const ScoreBias& bias, int64_t vocabulary) {
  at::Tensor dense = at::full({vocabulary}, bias.only_token ? -HUGE_VAL : 0.0, at::kFloat);
  const auto set = [&](int64_t token, double amount) {
    if (token < vocabulary) dense.data_ptr<float>()[token] = static_cast<float>(amount);
  };
  if (bias.only_token) set(*bias.only_token, 0);
  for (const auto& [token, amount] : bias.by_token) set(token, amount);
  for (const auto& [first, end] : bias.forbidden_ranges) dense.slice(0, first, end).fill_(-HUGE_VAL);
  return dense;
}

at::Tensor seen_tokens(std::span<const int64_t> tokens, int64_t vocabulary) {
  at::Tensor seen = at::zeros({vocabulary}, at::kBool);
  const std::span flags(seen.data_ptr<bool>(), vocabulary);
  for (const int64_t token : tokens) {
    if (token < vocabulary) flags[token] = true;
  }
  return seen;
}

// More slack lets a less likely token win.
at::Tensor limits_of(const Sampling& sampling, double number, double slack) {
  const double top_p = sampling.top_p >= 1 ? 2 : std::max(sampling.top_p + slack, 1e-30);
  const std::array limits{std::clamp(number + slack, 0.0, 1.0), top_p, std::min(std::log(sampling.min_p) - slack, 0.0)};
  return at::tensor(at::ArrayRef<double>(limits)).to(at::kFloat);
}

}  // namespace

double random_number(uint64_t seed, int64_t position) {
  // As many bits as float32 holds.
  constexpr size_t digits = 6;
  return std::stoi(fingerprint(concat(seed, ' ', position)).substr(0, digits), nullptr, 16) * 0x1p-24;
}

std::optional<int64_t> Choice::read() const {
  const auto token = on_cpu(told).item<int64_t>();
  return token < 0 ? std::nullopt : std::optional(token);
}

Sampler::Sampler(const Sampling& sampling, const Device& device)
    : sampling_(sampling), function_(source_of(sampling), device) {}

std::vector<at::Tensor> Sampler::run(const at::Tensor& logits, std::span<const int64_t> tokens, const Draw& draw,
                                     double slack) {
  const int64_t vocabulary = logits.size(-1);
  if (bias_ != draw.bias) uploaded_bias_ = function_.upload(dense_bias(draw.bias, vocabulary));
  bias_ = draw.bias;
  Stack arguments{logits, uploaded_bias_};
  if (has_penalty(sampling_)) arguments.emplace_back(function_.upload(seen_tokens(tokens, vocabulary)));
  if (sampling_.is_random) arguments.emplace_back(function_.upload(limits_of(sampling_, draw.number, slack)));
  return function_(std::move(arguments));
}

Choice Sampler::start(const at::Tensor& logits, std::span<const int64_t> tokens, const Draw& draw) {
  const std::vector<at::Tensor> results = run(logits, tokens, draw, 0);
  return {results[0], results[1]};
}

at::Tensor Sampler::scores(const at::Tensor& logits, std::span<const int64_t> tokens, const ScoreBias& bias) {
  // A forced token is certain.
  return run(bias.only_token ? at::zeros(logits.sizes()) : logits, tokens, {bias}, 0)[2];
}

bool Sampler::allows(std::optional<int64_t> token, const at::Tensor& logits, std::span<const int64_t> tokens,
                     const Draw& draw) {
  if (allows_as_scored(token, logits, tokens, draw)) return true;
  const std::optional<int64_t> first = sampling_.first_timestamp;
  return first && std::ranges::any_of(std::array{-rounding_of_shares, rounding_of_shares}, [&](double shift) {
           const at::Tensor shifted = logits.to(at::kFloat, false, true);
           shifted.slice(-1, first).add_(shift);
           return allows_as_scored(token, shifted, tokens, draw);
         });
}

bool Sampler::allows_as_scored(std::optional<int64_t> token, const at::Tensor& logits, std::span<const int64_t> tokens,
                               const Draw& draw) {
  const std::vector<at::Tensor> likelier = run(logits, tokens, draw, -rounding_of_shares);
  const std::optional<int64_t> best = Choice{likelier[0], likelier[1]}.read();
  if (!token || !best || *token >= logits.size(-1)) return token == best;
  const auto worst = run(logits, tokens, draw, rounding_of_shares)[1].item<int64_t>();
  const auto score = [&](int64_t of) { return likelier[2][of].item<double>(); };
  // A penalty may be rounded the other way.
  const double margin = has_penalty(sampling_) ? 1e-6 * std::abs(score(*best)) : 0;
  return score(*token) <= score(*best) + margin && score(*token) >= score(worst) - margin;
}

Sampler& Samplers::operator[](const Sampling& sampling) {
  const auto found = std::ranges::find(made_, sampling, &Sampler::sampling);
  return found == made_.end() ? made_.emplace_back(sampling, device_) : *found;
}

}  // namespace mpsrun
