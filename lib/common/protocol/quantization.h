// What --quantize has saved, and what that has cost.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace mpsrun {

// The quantized model against the original, both on the CPU. A task has only some of the figures.
struct QuantizationCost {
  std::string sample;  // In words.
  bool is_built_in = false;
  int64_t items = 0;
  std::optional<int64_t> tokens{};
  std::optional<double> kl_divergence{};  // In nats for a token.
  std::optional<double> original_perplexity{};
  std::optional<double> perplexity{};
  std::optional<double> top_agreement{};   // The share of tokens or rows with the same top class.
  std::optional<double> rank_agreement{};  // The share of pairs of items that keep their order.
  std::optional<double> min_cosine{};
  std::optional<double> max_abs_error{};
};

struct Quantization {
  std::string scheme;      // As --quantize names it.
  bool is_stored = false;  // All of this was found when the file was written.
  int64_t weights_in_4_bits = 0;
  int64_t weights_in_8_bits = 0;
  int64_t bytes_before = 0;  // Of those weights.
  int64_t bytes_after = 0;
  std::optional<QuantizationCost> cost{};
};

// "KL divergence 0.0026; same top token 97.7%"
std::string describe_figures(const QuantizationCost& cost);

// "against the original, on only 16 built-in sentences"
std::string describe_sample(const QuantizationCost& cost);

}  // namespace mpsrun
