#include "data/tensor/foreign_elements.h"
#include "generation/choosing.h"

namespace mpsrun {
namespace {

class Writing {
 public:
  explicit Writing(Steps& steps)
      : steps_(steps),
        request_(steps.request()),
        rules_(steps.rules()),
        tokens_(steps.tokens()),
        stream_(steps.model().detokenizer(), rules_.stops, request_.prompt.tokens) {}

  // After a failure, it goes on from the tokens that were given out.
  void run() {
    unchecked_.clear();
    if (!has_ended()) steps_.feed();
    while (!has_ended()) add_token();
    steps_.confirm();
  }

  Generated finish() {
    give_out({stream_.finish()});
    Generated generated = steps_.finish(answer_, ended_by_);
    for (const auto& entry : log_probabilities_) generated.log_probability += entry.second;
    return generated;
  }

 private:
  Decoder& decoder() { return steps_.decoder(); }
  bool has_ended() const { return !ended_by_.empty() || steps_.is_interrupted(); }

  void add_token() {
    steps_.require_scored_tokens();
    const DecoderCall call = steps_.last_call();
    const at::Tensor logits = steps_.logits();
    const int64_t length = steps_.length();
    const int64_t index = length - steps_.prompt_length();
    const Draw draw{rules_.bias_after(tokens_, request_.prompt, steps_.longest()),
                    random_number(request_.seed, length)};
    const Choice choice = steps_.backend().sampler(rules_.settings.sampling).start(logits, tokens_, draw);

    const bool is_due = request_.checks_new_token(index) || steps_.is_unchecked_shape(call);
    const bool is_last = length + 1 == steps_.longest();
    const DecoderCall next = decoder().next_call(length, length + 1);
    // The device then works while the host reads the token, and prepares the step after.
    const bool queues_ahead = !is_last && !is_due && !request_.needs_probability && !decoder().device().is_cpu() &&
                              decoder().is_ready_for(next);
    if (queues_ahead) steps_.start(next, choice.ids);
    const std::optional<int64_t> token = choice.read();
    steps_.clock.note_token();

    if (is_due || !token)
      steps_.clock.leave_out(time_once([&] { unchecked_.push_back({call, on_cpu(logits), draw, token}); }));
    if (!token) {
      check();
      throw no_finite_score(on_cpu(logits));
    }
    if (request_.needs_probability) {
      const at::Tensor scores = steps_.cpu_sampler().scores(on_cpu(logits), tokens_, draw.bias);
      log_probabilities_[index] = scores.log_softmax(0)[*token].item<double>();
    }
    tokens_.push_back(*token);
    // On libtorch, reading the token has waited for all work anyway.
    if (decoder().device().needs_placement()) steps_.confirm();
    const bool check_can_wait = request_.checks_new_token(index) && (index + 1) % tokens_checked_together != 0 &&
                                !is_last && !rules_.is_end_token(*token);
    if (!check_can_wait) {
      check();
      give_out_new_tokens();
    }
    if (!queues_ahead && !has_ended()) steps_.start(next, choice.ids);
  }

  void check() {
    steps_.check(unchecked_);
    steps_.checked_tokens += std::ssize(std::exchange(unchecked_, {}));
  }

  void give_out_new_tokens() {
    AnswerPiece piece;
    for (int64_t& given_out = steps_.given_out; given_out < steps_.length() && ended_by_.empty(); ++given_out) {
      const int64_t token = tokens_[given_out];
      piece.token_ids.push_back(token);
      piece.text += stream_.take(token);
      ended_by_ = steps_.limit_reached_at(given_out + 1);
      if (rules_.is_end_token(token)) ended_by_ = "end_token";
      if (stream_.has_met_stop()) ended_by_ = "stop_text";
    }
    give_out(piece);
  }

  void give_out(const AnswerPiece& piece) {
    if (piece.text.empty() && piece.token_ids.empty()) return;
    answer_.append(piece);
    if (request_.take_piece) request_.take_piece(piece);
  }

  Steps& steps_;
  const GenerationRequest& request_;
  const GenerationRules& rules_;
  TokenIds& tokens_;
  AnswerStream stream_;
  std::vector<UncheckedStep> unchecked_;  // At consecutive positions.
  std::map<int64_t, double> log_probabilities_;
  AnswerPiece answer_;
  std::string ended_by_;
};

}  // namespace

Generated write_token_by_token(Steps& steps) {
  Writing writing(steps);
  steps.with_recovery([&] { writing.run(); });
  return writing.finish();
}

}  // namespace mpsrun
