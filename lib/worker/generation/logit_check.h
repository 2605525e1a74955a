// Feeds the CPU the tokens that the device chose, and compares the logits. docs/language-models.md gives the rules.
#pragma once

#include "generation/cpu_in_float32.h"
#include "generation/decoder.h"
#include "measure/compare/ties.h"

namespace mpsrun {

// A text whose keys and values a decoder holds.
struct CachedText {
  const TokenIds& tokens;
  const Decoder& decoder;
  int64_t beam = 0;
};

class LogitCheck {
 public:
  LogitCheck(const LanguageModel& model, Program frozen, ComparisonOptions options)
      : model_(model), in_float32_(std::move(frozen)), options_(std::move(options)) {}

  // `logits` has a row for each position from `first` on, and so has the result, up to a mismatch. The decoder's caches
  // must hold the tokens before. Throws FailsOnCpu.
  std::vector<LeafComparison> judge(const at::Tensor& logits, int64_t first, const CachedText& text);

  Findings take_findings() { return std::exchange(findings_, {}); }

 private:
  std::optional<TieReplay> replay_step(int64_t position, const CachedText& text);
  Rerun step_on_cpu(int64_t position, const CachedText& text);
  std::optional<at::Tensor> logits_after_ties(int64_t position, const CachedText& text);
  at::Tensor logits_on_cpu(Executable& program, std::optional<c10::ScalarType> dtype, int64_t first, int64_t end,
                           const CachedText& text) const;

  const LanguageModel& model_;
  CpuInFloat32 in_float32_;
  ComparisonOptions options_;
  bool has_met_tie_ = false;
  Findings findings_;
};

}  // namespace mpsrun
