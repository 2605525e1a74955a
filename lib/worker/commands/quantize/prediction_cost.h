// The cost of --quantize for a model that generates: how near its predictions are to the original's, for the same
// tokens. Both compute on the CPU in float32, so that the rounding of the weights is all that differs.
#pragma once

#include "commands/context.h"
#include "generation/backend.h"
#include "generation/cpu_in_float32.h"
#include "generation/rules.h"
#include "measure/compare/predictions.h"

namespace mpsrun {

// A decoder with its encoder, which is given one text in pieces.
class CpuPredictor {
 public:
  CpuPredictor(const DecoderForm& form, const FrozenPrograms& frozen);

  void start(const Prompt& prompt, int64_t length);

  // For each position from `first` up to `end`. It must have had those before.
  at::Tensor logits_of(const TokenIds& tokens, int64_t first, int64_t end);

 private:
  const DecoderForm& form_;
  CpuInFloat32 decoder_;
  std::optional<CpuInFloat32> encoder_;
  std::vector<at::Tensor> caches_;
  std::vector<at::Tensor> source_;
};

class PredictionCost {
 public:
  PredictionCost(LoadedModel& file, const FrozenPrograms& quantized, const Job& job, Context& context);

  bool has_enough() const { return items_ >= most_items || totals_.agreement().rows >= most_tokens_; }

  // Brings the report up to date. A model with a source is measured along the original's answer.
  void add(const Prompt& prompt, const std::string& built_in_sample = {});

 private:
  static constexpr int64_t most_items = 4;

  TokenIds with_answer(Prompt prompt);
  void measure(const Prompt& prompt);

  const Job& job_;
  Context& context_;
  std::unique_ptr<LoadedModel> file_;
  LanguageModel model_;
  FrozenPrograms frozen_;
  CpuPredictor original_;
  CpuPredictor quantized_;
  int64_t most_tokens_;
  int64_t items_ = 0;
  PredictionTotals totals_;
};

}  // namespace mpsrun
