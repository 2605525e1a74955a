// The supervisor's half of `compare`: a batch whose lines are added up.
#pragma once

#include "batch/request.h"
#include "process/worker_link.h"

namespace mpsrun {

struct Thresholds {
  std::optional<double> max_error;
  std::optional<double> min_cosine;
  std::optional<double> min_agreement;
  std::optional<double> max_kl;
  std::optional<double> max_word_error_rate;
  std::optional<double> min_accuracy;
  std::optional<double> max_accuracy_drop;
};

// Fails with Mismatch if an output is beyond a threshold.
Report supervise_comparison(const Job& job, BatchRequest items, const Thresholds& thresholds, const LogSink& log);

}  // namespace mpsrun
