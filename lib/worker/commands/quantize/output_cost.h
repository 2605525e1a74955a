// The cost of --quantize for a model that does not generate: how near its outputs are to the original's.
#pragma once

#include "commands/context.h"
#include "session/reference.h"

namespace mpsrun {

class OutputCost {
 public:
  OutputCost(LoadedModel& model, const Job& job, Context& context);

  // Only the first few count. Each brings the report up to date.
  void add(const Stack& inputs);

  // What the report calls the items, in place of their number.
  void call_them(std::string sample, bool is_built_in);

  bool gives_one_score() const { return !scores_.empty(); }

 private:
  void measure(const Stack& inputs);

  Context& context_;
  std::unique_ptr<LoadedModel> original_model_;
  CpuReference original_;
  CpuReference quantized_;
  uint64_t seed_;
  bool keeps_state_;
  bool has_classes_;
  int64_t tried_ = 0;
  QuantizationCost cost_;
  OutputAgreement rows_;
  std::vector<std::pair<double, double>> scores_;
};

// On the user's call, or else on a built-in sample. Does nothing unless there is a cost to report.
void report_cost(LoadedModel& model, const Call& call, const Job& job, Context& context);

Finding unknown_cost(const std::exception& error);

}  // namespace mpsrun
