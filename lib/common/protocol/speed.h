// What timing, tuning and `bench` find out.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/error.h"

namespace mpsrun {

struct Latency {
  double median_ms = 0;
  double min_ms = 0;
  double p10_ms = 0;
  double p90_ms = 0;
  double p99_ms = 0;
  int64_t iterations = 0;
  int64_t warmup = 0;
};

struct Candidate {
  std::vector<std::string> steps;
  std::optional<double> median_ms{};
  std::string dropped{};  // Why it may not be used.
};

struct PlanInfo {
  std::vector<std::string> steps;  // Empty if the general graph stays.
  std::optional<int64_t> operators_before;
  std::optional<int64_t> operators_after;
  std::optional<int64_t> kernels_before;  // The operators that compute or copy, without the views.
  std::optional<int64_t> kernels_after;
  std::optional<int64_t> regions;             // The compiled functions that a call on MLX evaluates.
  std::optional<int64_t> transferred_bytes;   // To and from the host in a call, beside its inputs and outputs.
  std::optional<int64_t> copied_state_bytes;  // Of the state and the inputs that a call does not update in place.
  std::vector<Candidate> candidates;
  double seconds = 0;
  std::optional<std::vector<std::string>> flags;  // They repeat what --optimize tune chose.
};

// How the calls of one signature fared with their plan.
struct PlanUse {
  std::string inputs;  // Their dtypes and shapes.
  int64_t served = 0;
  int64_t refused = 0;  // The general graph took these.
};

// With its 95% confidence interval, if both sides were timed in rounds.
struct Ratio {
  double value = 1;
  std::optional<double> low{};
  std::optional<double> high{};
};

struct BenchCase {
  std::string device;
  std::string dtype;
  int64_t batch_size = 1;
  std::string engine{};              // A report of the first release has none.
  std::optional<Latency> latency{};  // None on an emulated device.
  std::optional<double> items_per_second{};
  std::optional<double> transfer_ms{};
  std::optional<int64_t> peak_tensor_bytes{};
  std::optional<Ratio> speedup{};
  std::optional<Ratio> speedup_with_transfer{};
  std::optional<Ratio> time_over_baseline{};
  std::vector<double> round_medians_ms{};
  std::vector<double> percentiles_ms{};  // From 0 to 100.
  std::optional<PlanInfo> optimization{};
  std::optional<Problem> error{};

  // For generation, where a call is one new token.
  std::optional<int64_t> prompt_tokens{};
  std::optional<double> first_token_ms{};
  std::optional<double> tokens_per_second{};
};

struct Crossover {
  std::string device;
  std::string dtype;
  std::optional<int64_t> batch_size;  // None if the CPU wins at the largest.
  std::string engine{};
};

struct ProfileRow {
  std::string name;
  std::string role{};  // "fallback", "transfer", or "mlx" for a region.
  int64_t cpu_calls = 0;
  int64_t device_calls = 0;
  std::optional<double> cpu_ms{};
  std::optional<double> device_ms{};
};

struct Profile {
  std::vector<ProfileRow> operators;
  std::vector<ProfileRow> modules;
};

struct Benchmark {
  std::vector<BenchCase> cases;
  std::vector<Crossover> crossovers;
  std::optional<Profile> profile;
};

}  // namespace mpsrun
