#include "commands/quantize/prediction_cost.h"

#include "base/text.h"
#include "base/wording.h"
#include "commands/options.h"
#include "commands/quantize/output_cost.h"
#include "generation/generator.h"

namespace mpsrun {
namespace {

// A large model gets fewer, since each takes the CPU longer.
constexpr int64_t fewest_tokens_measured = 64;
constexpr int64_t most_tokens_measured = 256;
constexpr int64_t longest_measured_answer = 48;

// These bound the memory of the logits, and of their sums in float64.
constexpr int64_t rows_in_a_call = 64;
constexpr int64_t rows_in_a_sum = 8;

FrozenPrograms frozen_for_cpu(LoadedModel& decoder, LoadedModel* encoder, const Progress& progress) {
  const auto freeze = [&](LoadedModel& program) {
    return freeze_model(program, std::nullopt, cpu_device(), Optimization::Auto, progress).program;
  };
  return {freeze(decoder), encoder != nullptr ? std::optional(freeze(*encoder)) : std::nullopt};
}

}  // namespace

CpuPredictor::CpuPredictor(const DecoderForm& form, const FrozenPrograms& frozen)
    : form_(form), decoder_(frozen.decoder) {
  if (frozen.encoder) encoder_.emplace(*frozen.encoder);
}

void CpuPredictor::start(const Prompt& prompt, int64_t length) {
  const int64_t capacity = std::min(form_.context(), std::max<int64_t>(length, 16));
  caches_ = form_.blank_caches(capacity);
  for (at::Tensor& cache : caches_) cache = blank_cache(cache, capacity, at::kFloat);
  if (encoder_ && prompt.source) source_ = tensors_in(encoder_->call(prompt.source->inputs));
}

at::Tensor CpuPredictor::logits_of(const TokenIds& tokens, int64_t first, int64_t end) {
  const DecoderCall call{first, end - first, end - first, caches_.front().size(-2), true};
  return decoder_.get().call(decoder_arguments(call, tokens, caches_, source_)).toTensor()[0];
}

PredictionCost::PredictionCost(LoadedModel& file, const FrozenPrograms& quantized, const Job& job, Context& context)
    : job_(job),
      context_(context),
      file_(file.load_original(context)),
      model_(*file_, job.text.tokenizer, context),
      frozen_(frozen_for_cpu(*file_, model_.encoder(), context)),
      original_(model_.form(), frozen_),
      quantized_(model_.form(), quantized),
      most_tokens_(std::clamp(model_.form().tokens_for_cpu(), fewest_tokens_measured, most_tokens_measured)) {}

// Without its last token, which nothing is predicted from.
TokenIds PredictionCost::with_answer(Prompt prompt) {
  TokenIds& tokens = prompt.tokens;
  if (std::exchange(prompt.recording, nullptr)) {
    original_.start(prompt, 1);
    const auto heard_language = original_.logits_of(tokens, 0, 1).argmax().item<int64_t>();
    for (const auto token : model_.speech().prompt_for(job_.generation.language, job_.generation.translates))
      tokens.push_back(token.value_or(heard_language));
  }
  Findings told_already;
  const GenerationOptions greedy{.max_new_tokens = longest_measured_answer, .temperature = 0, .beams = 1};
  Generator generator(model_, frozen_, SharedDevice(SharedDevice(), &cpu_device()),
                      {{.adapt = {}, .plans = {.level = Optimization::Off}}}, rules_from(model_, greedy, told_already),
                      context_);
  std::ranges::copy(generator.generate({prompt}).answer.token_ids, std::back_inserter(tokens));
  if (tokens.size() > 1) tokens.pop_back();
  return tokens;
}

void PredictionCost::measure(const Prompt& prompt) {
  const TokenIds tokens = prompt.source ? with_answer(prompt) : prompt.tokens;
  const auto length =
      std::min<int64_t>({std::ssize(tokens), most_tokens_ - totals_.agreement().rows, model_.form().context()});
  const int64_t step = std::min(rows_in_a_call, model_.form().most_tokens_in_call());
  original_.start(prompt, length);
  quantized_.start(prompt, length);
  for (int64_t first = 0; first < length; first += step) {
    const at::Tensor original = original_.logits_of(tokens, first, std::min(first + step, length));
    const at::Tensor quantized = quantized_.logits_of(tokens, first, std::min(first + step, length));
    for (int64_t row = 0; row < original.size(0); row += rows_in_a_sum) {
      totals_.add(original.slice(0, row, row + rows_in_a_sum), quantized.slice(0, row, row + rows_in_a_sum),
                  std::span(tokens).subspan(first + row + 1));
    }
  }
}

void PredictionCost::add(const Prompt& prompt, const std::string& built_in_sample) {
  ++items_;
  try {
    measure(prompt);
  } catch (const std::exception& error) {
    add_once(context_.report.findings, unknown_cost(error));
    return;
  }
  const OutputAgreement agreement = totals_.agreement();
  const PredictionSums& sums = totals_.sums();
  if (agreement.rows == 0 || !context_.report.quantization) return;
  QuantizationCost cost{built_in_sample, !built_in_sample.empty(), items_, agreement.rows};
  if (!cost.is_built_in)
    cost.sample = job_.command == Command::Batch ? "your first " + count_of(items_, "item") : "your one input";
  cost.kl_divergence = std::max(sums.kl_divergence / static_cast<double>(agreement.rows), 0.0);
  cost.top_agreement = static_cast<double>(agreement.rows_agreeing) / static_cast<double>(agreement.rows);
  if (!prompt.source && sums.predicted_tokens > 0) {
    cost.original_perplexity = std::exp(sums.first_loss / static_cast<double>(sums.predicted_tokens));
    cost.perplexity = std::exp(sums.second_loss / static_cast<double>(sums.predicted_tokens));
  }
  context_.report.quantization->cost = cost;
}

}  // namespace mpsrun
