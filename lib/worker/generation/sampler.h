// Chooses the next token on the device, so that only that token is read back.
#pragma once

#include <deque>
#include <span>

#include "generation/device_function.h"
#include "generation/rules.h"

namespace mpsrun {

// All that a choice depends on, beside the logits and the tokens so far.
struct Draw {
  ScoreBias bias;
  double number = 0;  // From 0 up to 1. It comes from the host, so a seed means the same on each device.
};

// For the token at this position of a text.
double random_number(uint64_t seed, int64_t position);

// On the device, and perhaps not computed yet.
struct Choice {
  at::Tensor ids;  // For the next call of the model.
  at::Tensor told;

  // Waits. Nothing if a score is NaN or plus infinity, or none is finite.
  std::optional<int64_t> read() const;
};

class Sampler {
 public:
  Sampler(const Sampling& sampling, const Device& device);

  const Sampling& sampling() const { return sampling_; }

  Choice start(const at::Tensor& logits, std::span<const int64_t> tokens, const Draw& draw);

  // What it would choose from.
  at::Tensor scores(const at::Tensor& logits, std::span<const int64_t> tokens, const ScoreBias& bias);

  // For a sampler on the CPU: whether another one may have chosen this, with its own rounding.
  bool allows(std::optional<int64_t> token, const at::Tensor& logits, std::span<const int64_t> tokens,
              const Draw& draw);

 private:
  bool allows_as_scored(std::optional<int64_t> token, const at::Tensor& logits, std::span<const int64_t> tokens,
                        const Draw& draw);
  std::vector<at::Tensor> run(const at::Tensor& logits, std::span<const int64_t> tokens, const Draw& draw,
                              double slack);

  Sampling sampling_;
  DeviceFunction function_;
  std::optional<ScoreBias> bias_;
  at::Tensor uploaded_bias_;
};

// Those of one device, each made when it is first needed.
class Samplers {
 public:
  explicit Samplers(const Device& device) : device_(device) {}

  Sampler& operator[](const Sampling& sampling);

 private:
  const Device& device_;
  std::deque<Sampler> made_;
};

}  // namespace mpsrun
