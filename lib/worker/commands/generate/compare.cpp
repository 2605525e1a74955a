#include "base/text.h"
#include "base/wording.h"
#include "commands/compare/side.h"
#include "commands/generate/setup.h"
#include "measure/compare/predictions.h"
#include "protocol/codec.h"
#include "protocol/statistics.h"

namespace mpsrun {
namespace {

// The logits of more would take much memory.
constexpr int64_t rows_at_once = 64;

constexpr int64_t longest_answer = 256;
constexpr int64_t tokens_timed = 16;
constexpr int rounds_timed = 4;

struct PredictingSide {
  PredictingSide(OpenedSide& side, Context& context) : job(side.job), setup(side.job, side.model, context) {
    BackendOptions options = setup.backend_options();
    options.announce = nullptr;
    generator = setup.make_generator(side.device, options, GenerationRules{{}, tokens_timed});
  }

  Prompt prompt_of(const Item& item) const {
    Prompt prompt = setup.prompt_of_item_as_text(item);
    const TokenIds& ids = prompt.tokens;
    if (ids.empty()) throw Error(ExitCode::BadInput, "the text has no tokens");
    if (const int64_t context = setup.model().form().context(); std::ssize(ids) > context)
      throw Error(ExitCode::BadInput,
                  concat("the text has ", ids.size(), " tokens, and the context of ", job.model, " holds ", context),
                  "Make its parts items of their own. --lines does that for each line.");
    return prompt;
  }

  // The prompt's tokens and the model's greedy answer, without its last token.
  TokenIds with_answer(const Prompt& prompt) const {
    GenerationRequest request{.prompt = prompt, .rules = setup.rules()};
    request.rules->settings.beams.count = 1;
    request.rules->settings.sampling.is_random = false;
    request.rules->max_new_tokens = std::min(longest_answer, request.rules->max_new_tokens.value_or(longest_answer));
    TokenIds tokens = prompt.tokens;
    about(job.model, [&] {
      setup.report_on(*generator, [&] {
        std::ranges::copy(generator->generate(request).answer.token_ids, std::back_inserter(tokens));
      });
    });
    tokens.pop_back();
    return tokens;
  }

  at::Tensor logits_of(const Prompt& text, int64_t first, int64_t end) const {
    at::Tensor logits;
    about(job.model, [&] { setup.report_on(*generator, [&] { logits = generator->logits_of(text, first, end); }); });
    return logits;
  }

  const Job& job;
  GenerationSetup setup;
  std::unique_ptr<Generator> generator;
};

// Models with a source are compared along the first one's answer.
std::string line_of(const Item& item, std::array<Prompt, 2> texts, const PredictingSide& first,
                    const PredictingSide& second) {
  if (texts[0].tokens != texts[1].tokens || texts[0].text_ids() != texts[1].text_ids())
    throw Error(ExitCode::BadInput,
                "the two models make other tokens of the text, so their predictions cannot be paired");
  if (texts[0].source) texts[0].tokens = texts[1].tokens = first.with_answer(texts[0]);
  const TokenIds& tokens = texts[0].tokens;
  PredictionTotals totals;
  for (int64_t start = 0; start < std::ssize(tokens); start += rows_at_once) {
    const int64_t end = std::min<int64_t>(start + rows_at_once, std::ssize(tokens));
    totals.add(first.logits_of(texts[0], start, end), second.logits_of(texts[1], start, end),
               std::span(tokens).subspan(start + 1));
  }
  return concat(R"({"id":)", item.id, R"(,"outputs":)", to_json_line(std::vector{totals.agreement()}),
                R"(,"single":[],"only_booleans":false,"predictions":)", to_json_line(totals.sums()), '}');
}

void time_steps(const std::array<const PredictingSide*, 2>& sides, const std::array<Prompt, 2>& prompts,
                ModelComparison& result) {
  const TokenIds& prompt = prompts[0].tokens;
  const auto can_be_timed = [&](const PredictingSide* side) {
    return side->generator->backend().device().is_timed() &&
           std::ssize(prompt) + tokens_timed <= side->setup.model().form().context();
  };
  if (prompt.empty() || !std::ranges::all_of(sides, can_be_timed)) return;
  std::array<std::vector<double>, 2> medians;
  for (int turn = 0; turn < 2 * rounds_timed; ++turn)
    medians.at(turn % 2).push_back(
        quantile(sides.at(turn % 2)->generator->generate({prompts.at(turn % 2)}).step_ms, 0.5));
  for (size_t i = 0; i < sides.size(); ++i) result.models[i].median_ms = quantile(medians.at(i), 0.5);
  result.speedup = paired_ratio(medians[0], medians[1]);
}

}  // namespace

void compare_generation(OpenedSide& opened_first, OpenedSide& opened_second, Context& context) {
  const PredictingSide first(opened_first, context);
  const PredictingSide second(opened_second, context);
  const auto describe_both = [&] {
    return ModelComparison{
        .models = {describe_side(first.job, first.generator->backend().device(), opened_first.model),
                   describe_side(second.job, second.generator->backend().device(), opened_second.model)}};
  };
  context.report.compare = describe_both();
  context.enter(Stage::Items);
  std::array<Prompt, 2> timed;
  while (const std::optional<Item> item = context.orders().pop().value_or(Order()).item) {
    if (item->sets_columns) continue;
    try {
      const std::array prompts{first.prompt_of(*item), second.prompt_of(*item)};
      context.send({.answer = ItemResult{item->index, line_of(*item, prompts, first, second)}});
      timed = prompts;
      for (Prompt& prompt : timed) prompt.tokens.resize(std::min<size_t>(prompt.tokens.size(), tokens_timed));
    } catch (const Error& error) {
      if (!first.generator->backend().is_loaded() || !second.generator->backend().is_loaded()) throw;
      context.send({.answer = failed_result(*item, error)});
    }
  }
  remove_repeats(context.report.findings);
  time_steps({&first, &second}, timed, context.report.compare.emplace(describe_both()));
}

}  // namespace mpsrun
