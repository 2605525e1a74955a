#include "generation/logit_check.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>

#include "base/text.h"
#include "data/tensor/dtype.h"
#include "graph/runtime/exceptions.h"
#include "graph/runtime/model_output.h"

namespace mpsrun {
namespace {

// In half precision, the roundings of a logit that need no explanation: of its row's deviation, and of itself.
constexpr double roundings_of_deviation = 8;
constexpr double roundings_of_value = 2;

// Beyond those, the device may be this many times as far off as the CPU is in the same precision.
constexpr double margin_over_cpu = 4;

constexpr int64_t steps_searched_for_tie = 32;

at::Tensor finite_part(const at::Tensor& values) { return values.nan_to_num(0, 0, 0); }

// `error_of_cpu` is 0 until it has been measured.
ComparisonOptions tolerance_in_half(const at::Tensor& wanted, const Precision& precision, double error_of_cpu) {
  const auto deviation = finite_part(wanted).std(false).item<double>();
  // A CPU that overflows excuses nothing.
  const double measured = margin_over_cpu * std::min(error_of_cpu, precision.tolerance() * deviation);
  const double atol = std::max(roundings_of_deviation * precision.epsilon * deviation, measured);
  return {{{"", atol}}, {{"", roundings_of_value * precision.epsilon}}, {}};
}

}  // namespace

// Of a long text it computes only the end, and takes the keys and values before that from the device.
at::Tensor LogitCheck::logits_on_cpu(Executable& program, std::optional<c10::ScalarType> dtype, int64_t first,
                                     int64_t end, const CachedText& text) const {
  const DecoderForm& form = model_.form();
  int64_t start = std::max<int64_t>(0, first + 1 - form.tokens_for_cpu());
  const int64_t capacity = std::min(form.context(), std::max<int64_t>(end, 16));
  const std::vector<at::Tensor> caches = text.decoder.caches_on_cpu(text.beam, start, capacity, dtype);
  const std::vector<at::Tensor> source = text.decoder.source_on_cpu(dtype);
  std::vector<at::Tensor> parts;
  try {
    while (start < end) {
      const int64_t count = std::min(end - start, form.most_tokens_in_call());
      Stack arguments = decoder_arguments({start, count, count, capacity}, text.tokens, caches, source);
      const bool is_wanted = start + count > first;
      if (is_wanted) arguments[2] = at::arange(std::max<int64_t>(first - start, 0), count, at::kLong);
      const at::Tensor logits = program.call(std::move(arguments)).toTensor();
      if (is_wanted) parts.push_back(logits[0].to(at::kFloat));
      start += count;
    }
  } catch (const std::exception& error) {
    throw Error(ExitCode::FailsOnCpu, explain_exception(error));
  }
  ModelOutput::mute();
  model_.file().file().require_unchanged();
  return at::cat(parts);
}

Rerun LogitCheck::step_on_cpu(int64_t position, const CachedText& text) {
  const auto& [tokens, decoder, beam] = text;
  const DecoderCall step{.start = position, .capacity = decoder.capacity()};
  const Stack arguments =
      decoder_arguments(step, tokens, decoder.caches_on_cpu(beam, position, step.capacity, at::kFloat),
                        decoder.source_on_cpu(at::kFloat));
  return {in_float32_.get().program(), &cpu_device(), in_float32_.get().effects(), std::vector<Stack>(1, arguments)};
}

std::optional<TieReplay> LogitCheck::replay_step(int64_t position, const CachedText& text) {
  const auto& [tokens, decoder, beam] = text;
  DecoderCall step = decoder.next_call(position, position + 1);
  step.beams = 1;
  const Rerun on_device = decoder.rerun_of(step, tokens, Route::Fastest, beam);
  std::optional<TieReplay> replay = replay_ties(on_device, step_on_cpu(position, text), decoder.precision());
  for (const Node* node : replay ? replay->ties : std::vector<const Node*>()) {
    has_met_tie_ = true;
    add_once(findings_, tie_finding(*node));
  }
  return replay;
}

// Once a mixture of experts has broken a tie in another way, the CPU's own keys and values are those of another text.
// So it takes the device's, and its choices. Nothing if no tie is found.
std::optional<at::Tensor> LogitCheck::logits_after_ties(int64_t position, const CachedText& text) {
  if (!may_have_ties(in_float32_.frozen())) return std::nullopt;
  const std::optional<TieReplay> replay = replay_step(position, text);
  for (int64_t back = 1; !has_met_tie_ && back <= std::min(position, steps_searched_for_tie); ++back)
    replay_step(position - back, text);
  if (!has_met_tie_) return std::nullopt;
  return (replay ? replay->outputs : step_on_cpu(position, text).run()).front().value.toTensor().flatten();
}

std::vector<LeafComparison> LogitCheck::judge(const at::Tensor& logits, int64_t first, const CachedText& text) {
  const Decoder& decoder = text.decoder;
  const int64_t end = first + logits.size(0);
  const at::Tensor wanted = logits_on_cpu(in_float32_.get(), at::kFloat, first, end, text);
  const Precision precision = decoder.precision();
  const bool measures_tolerance = precision.is_coarse() && options_.atol.empty() && options_.rtol.empty();
  at::Tensor in_half;
  double error_of_cpu = 0;
  const auto compare_row = [&](int64_t row, const at::Tensor& right) {
    const ComparisonOptions options = measures_tolerance ? tolerance_in_half(right, precision, error_of_cpu) : options_;
    return compare_leaf({"logits", logits[row]}, right, {precision, options, true});
  };
  std::vector<LeafComparison> results;
  for (int64_t row = 0; row < logits.size(0) && overall_status(results) != Status::Mismatch; ++row) {
    LeafComparison& result = results.emplace_back(compare_row(row, wanted[row]));
    if (result.status == Status::Mismatch && measures_tolerance && !in_half.defined()) {
      Interpreter program(decoder.adapted().program, cpu_device());
      in_half = logits_on_cpu(program, std::nullopt, first, end, text);
      error_of_cpu = finite_part(in_half.sub(wanted)).abs().max().item<double>();
      result = compare_row(row, wanted[row]);
    }
    // The file as it was saved is as good a judge, and may choose other experts than float32 does.
    if (result.status == Status::Mismatch && in_half.defined() && decoder.adapted().casts.empty()) {
      if (const LeafComparison as_saved = compare_row(row, in_half[row]); as_saved.status == Status::Match)
        result = as_saved;
    }
    if (result.status != Status::Mismatch) continue;
    if (const auto after_ties = logits_after_ties(first + row, text)) result = compare_row(row, *after_ties);
  }
  return results;
}

}  // namespace mpsrun
