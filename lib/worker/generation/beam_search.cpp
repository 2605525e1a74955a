#include <ATen/ops/stack.h>

#include <cmath>

#include "data/tensor/foreign_elements.h"
#include "generation/choosing.h"

namespace mpsrun {
namespace {

struct Beam {
  TokenIds tokens;
  float log_probability = 0;  // Summed in float32, as transformers does it.
  int64_t parent = 0;
  float score = 0;  // Of a finished one, under the length penalty.
};

struct Reading {
  AnswerPiece answer;
  std::string ended_by;
};

class BeamSearch {
 public:
  explicit BeamSearch(Steps& steps)
      : steps_(steps), prompt_(steps.request().prompt), rules_(steps.rules()), settings_(rules_.settings.beams) {}

  // After a failure, it starts afresh. A search that is interrupted has no answer.
  void run() {
    running_ = {{prompt_.tokens}};
    finished_.clear();
    steps_.checked_tokens = 0;
    steps_.feed();
    while (!steps_.is_interrupted()) {
      steps_.require_scored_tokens();
      const at::Tensor logits = on_cpu(steps_.logits());
      const std::vector<Beam> fed = running_;
      const std::vector<Beam> candidates = best_continuations(logits);
      sort_out(candidates);
      steps_.clock.note_token();
      const bool has_ended = running_.empty() || !can_improve();
      if (is_due(fed.front(), has_ended) || candidates.empty()) check(fed, logits);
      if (candidates.empty()) throw no_finite_score(logits);
      if (has_ended) break;
      advance();
    }
    steps_.confirm();
  }

  Generated finish() {
    if (finished_.empty() || steps_.is_interrupted()) return steps_.finish({}, "");
    const auto [answer, ended_by] = read(finished_.front());
    if (steps_.request().take_piece) steps_.request().take_piece(answer);
    Generated generated = steps_.finish(answer, ended_by);
    generated.log_probability = finished_.front().log_probability;
    return generated;
  }

 private:
  int64_t new_tokens(const Beam& beam) const { return std::ssize(beam.tokens) - steps_.prompt_length(); }

  float penalized(float log_probability, int64_t length) const {
    return log_probability / static_cast<float>(std::pow(length, settings_.length_penalty));
  }

  // Enough that a full set runs on, however many of them end. None if a score is NaN.
  std::vector<Beam> best_continuations(const at::Tensor& logits) {
    const at::Tensor log_probabilities = logits.to(at::kFloat).log_softmax(-1);
    std::vector<at::Tensor> rows;
    for (const Beam& beam : running_) {
      const ScoreBias bias = rules_.bias_after(beam.tokens, prompt_, steps_.longest());
      const at::Tensor scores = steps_.cpu_sampler().scores(log_probabilities[std::ssize(rows)], beam.tokens, bias);
      rows.push_back((settings_.renormalizes ? scores.log_softmax(0) : scores).add(beam.log_probability));
    }
    const at::Tensor all = at::stack(rows).flatten();
    if (all.max().isnan().item<bool>()) return {};
    const int64_t wanted = std::max<int64_t>(2, 1 + std::ssize(rules_.settings.end_tokens)) * settings_.count;
    const auto [sums, places] = all.topk(std::min(wanted, all.numel()));
    std::vector<Beam> candidates;
    for (int64_t i = 0; i < sums.numel() && std::isfinite(sums[i].item<float>()); ++i) {
      const auto place = places[i].item<int64_t>();
      const int64_t parent = place / logits.size(-1);
      candidates.push_back({running_[parent].tokens, sums[i].item<float>(), parent});
      candidates.back().tokens.push_back(place % logits.size(-1));
    }
    return candidates;
  }

  Reading read(const Beam& beam) const {
    AnswerStream stream(steps_.model().detokenizer(), rules_.stops, prompt_.tokens);
    Reading reading{{.token_ids = {beam.tokens.begin() + steps_.prompt_length(), beam.tokens.end()}},
                    steps_.limit_reached_at(std::ssize(beam.tokens))};
    for (const int64_t token : reading.answer.token_ids) reading.answer.text += stream.take(token);
    reading.answer.text += stream.finish();
    if (rules_.is_end_token(beam.tokens.back())) reading.ended_by = "end_token";
    if (stream.has_met_stop()) reading.ended_by = "stop_text";
    return reading;
  }

  bool is_finished(const Beam& beam) const {
    if (!rules_.stops.empty()) return !read(beam).ended_by.empty();
    return rules_.is_end_token(beam.tokens.back()) || std::ssize(beam.tokens) == steps_.longest();
  }

  // Only one of the first few may finish. The others are there to run on in their place.
  void sort_out(const std::vector<Beam>& candidates) {
    running_.clear();
    for (int64_t rank = 0; rank < std::ssize(candidates); ++rank) {
      Beam beam = candidates[rank];
      if (!is_finished(beam)) {
        if (std::ssize(running_) < settings_.count) running_.push_back(std::move(beam));
      } else if (rank < settings_.count) {
        beam.score = penalized(beam.log_probability, new_tokens(beam));
        finished_.push_back(std::move(beam));
      }
    }
    std::ranges::stable_sort(finished_, std::greater(), &Beam::score);
    finished_.resize(std::min<size_t>(finished_.size(), settings_.count));
  }

  bool can_improve() const {
    if (std::ssize(finished_) < settings_.count) return true;
    if (settings_.stopping == BeamStopping::AtOnce) return false;
    const bool may_gain_by_length = settings_.stopping == BeamStopping::WhenUnableToWin && settings_.length_penalty > 0;
    const Beam& best = running_.front();
    const int64_t length = may_gain_by_length ? steps_.longest() - steps_.prompt_length() : new_tokens(best);
    return penalized(best.log_probability, length) > finished_.back().score;
  }

  // The logits of the eighth token depend on all that was done to the caches before.
  bool is_due(const Beam& fed, bool is_last) const {
    const GenerationRequest& request = steps_.request();
    const int64_t index = new_tokens(fed);
    const bool stands_for_run = index == 0 || is_last || (index + 1) % tokens_checked_together == 0;
    return request.checks == TokenChecks::EveryToken || (request.checks_new_token(index) && stands_for_run) ||
           steps_.is_unchecked_shape(steps_.last_call());
  }

  void check(const std::vector<Beam>& fed, const at::Tensor& logits) {
    for (int64_t beam = 0; beam < std::ssize(fed); ++beam) {
      steps_.tokens() = fed[beam].tokens;
      steps_.check({{steps_.last_call(), logits.narrow(0, beam, 1)}}, beam);
    }
    ++steps_.checked_tokens;
  }

  // Where fewer can go on, as after a forced token, the last fills the call. So all steps have one shape.
  void advance() {
    std::vector<int64_t> parents;
    TokenIds last_tokens;
    for (int64_t i = 0; i < settings_.count; ++i) {
      const Beam& beam = running_[std::min<size_t>(i, running_.size() - 1)];
      parents.push_back(beam.parent);
      last_tokens.push_back(beam.tokens.back());
    }
    steps_.tokens() = running_.front().tokens;
    steps_.decoder().select_beams(parents);
    steps_.step_beams(steps_.decoder().next_call(steps_.length() - 1, steps_.length()), last_tokens);
  }

  Steps& steps_;
  const Prompt& prompt_;
  const GenerationRules& rules_;
  const BeamSettings& settings_;
  std::vector<Beam> running_;  // Both with the best first.
  std::vector<Beam> finished_;
};

}  // namespace

Generated search_with_beams(Steps& steps) {
  BeamSearch search(steps);
  steps.with_recovery([&] { search.run(); });
  return search.finish();
}

}  // namespace mpsrun
