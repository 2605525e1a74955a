#include "generation/generator.h"

#include <ATen/ops/cat.h>

#include "base/text.h"
#include "base/wording.h"
#include "data/tensor/foreign_elements.h"
#include "generation/step_clock.h"
#include "graph/runtime/foreign_device.h"

namespace mpsrun {
namespace {

// The CPU takes them in one call, so they cost little more than one.
constexpr int64_t tokens_checked_together = 8;

Error wrong_logits(const LeafComparison& result, const Precision& precision) {
  return {ExitCode::Mismatch, "the logits do not match the CPU's: " + result.message,
          concat("mpsrun diff names the first operator that disagrees, and --repair works around it.",
                 precision.is_coarse() ? "\nIf it passes with --dtype float32, half precision is the cause." : "")};
}

}  // namespace

void require_room(const TokenIds& prompt, const DecoderForm& form) {
  if (prompt.empty()) throw Error(ExitCode::BadInput, "the prompt has no tokens");
  if (std::ssize(prompt) >= form.context())
    throw Error(ExitCode::BadInput,
                concat("the prompt has ", count_of(prompt.size(), "token"), ", and the model's context holds ",
                       form.context(), ", with the answer"),
                "Shorten it.");
}

// One answer. After a failure, `run` goes on from the tokens that were given out.
class Generator::Writing {
 public:
  Writing(Generator& generator, const GenerationRequest& request)
      : generator_(generator),
        request_(request),
        rules_(generator.rules_),
        form_(generator.model_.form()),
        tokens_(generator.tokens_),
        cached_(generator.cached_),
        prompt_length_(std::ssize(request.prompt)),
        longest_(prompt_length_ +
                 std::min(rules_.max_new_tokens.value_or(INT32_MAX), form_.context() - prompt_length_)),
        given_out_(prompt_length_),
        confirmed_(prompt_length_),
        stream_(generator.model_.detokenizer(), rules_.stops, request.prompt) {}

  void run() {
    tokens_.resize(given_out_);
    confirmed_ = given_out_;
    unchecked_.clear();
    generator_.suspects_.clear();
    if (!has_ended()) feed_known_tokens();
    while (!has_ended()) add_token();
    confirm();
  }

  Generated finish() {
    give_out({stream_.finish(), {}});
    const bool has_stopped = about_.ended_by == "end_token" || about_.ended_by == "stop_text";
    if (!about_.ended_by.empty()) about_.finish_reason = has_stopped ? "stop" : "length";
    about_.prompt_tokens = prompt_length_;
    about_.new_tokens = std::ssize(answer_.token_ids);
    if (!decoder().device().is_timed()) return {answer_, about_, {}};
    clock_.describe(about_);
    if (const ForeignDevice* foreign = as_foreign(decoder().device()))
      about_.peak_device_bytes = foreign->take_peak_bytes();
    return {answer_, about_, clock_.step_ms()};
  }

 private:
  // A call whose result waits for its check.
  struct Unchecked {
    DecoderCall call;
    at::Tensor logits;           // On the CPU.
    std::optional<Draw> draw{};  // None within the prompt.
    std::optional<int64_t> token{};
  };

  Decoder& decoder() { return generator_.backend_.decoder(); }
  int64_t length() const { return std::ssize(tokens_); }
  bool has_ended() const { return !about_.ended_by.empty() || (request_.is_interrupted && request_.is_interrupted()); }

  // A device may tell only now that earlier work has failed. No other way can then make up for the tokens given out.
  void confirm() {
    generator_.may_recover_ = given_out_ <= confirmed_;
    decoder().wait();
    generator_.may_recover_ = true;
    confirmed_ = length();
  }

  bool is_unchecked_shape(const DecoderCall& call) const {
    return request_.checks != TokenChecks::None && !generator_.backend_.checked_shapes.contains(call.shape());
  }

  // Without ids on the device, it takes them from the tokens.
  void start(const DecoderCall& call, const at::Tensor& ids = {}) {
    const auto has_its_shape = [&](const DecoderCall& other) { return other.shape() == call.shape(); };
    if (std::ranges::none_of(generator_.suspects_, has_its_shape)) generator_.suspects_.push_back(call);
    const bool is_first = !decoder().has_made(call);
    if (is_first || call.capacity != decoder().capacity()) confirm();
    const double ms = time_once([&] {
      decoder().make_room_for(call, is_unchecked_shape(call));
      logits_ = ids.defined() ? decoder().start_with(call, ids) : decoder().start(call, tokens_);
    });
    if (is_first) clock_.note_first_call(ms);
    last_call_ = call;
    cached_ = call.end();
  }

  void feed_known_tokens() {
    cached_ = std::min(cached_, length() - 1);
    while (!has_ended()) {
      start(form_.next_call(cached_, length(), decoder().capacity()));
      if (cached_ == length()) return;
      // Pieces that are queued would each hold their memory.
      confirm();
      if (!is_unchecked_shape(last_call_) && request_.checks != TokenChecks::EveryToken) continue;
      unchecked_.push_back({last_call_, on_cpu(logits_)});
      check();
    }
  }

  void add_token() {
    const DecoderCall call = last_call_;
    const at::Tensor logits = logits_;
    const int64_t index = length() - prompt_length_;
    if (rules_.settings.highest_scored_id() >= logits.size(-1))
      throw Error(ExitCode::BadModelFile, concat("the model's generation settings name the id ",
                                                 rules_.settings.highest_scored_id(), ", which it does not have"));
    const Draw draw{rules_.bias_after(tokens_, prompt_length_, longest_), random_number(request_.seed, length())};
    const Choice choice = generator_.backend_.sampler().start(logits, tokens_, draw);

    const bool is_in_checked_run = request_.checks == TokenChecks::EveryToken ||
                                   (request_.checks == TokenChecks::FirstTokens && index < tokens_checked_together);
    const bool is_due = is_in_checked_run || is_unchecked_shape(call);
    const bool is_last = length() + 1 == longest_;
    const DecoderCall next = form_.next_call(length(), length() + 1, decoder().capacity());
    // The device then works while the host reads the token, and prepares the step after.
    const bool queues_ahead = !is_last && !is_due && !decoder().device().is_cpu() && decoder().is_ready_for(next);
    if (queues_ahead) start(next, choice.ids);
    const std::optional<int64_t> token = choice.read();
    clock_.note_token();

    if (is_due || !token)
      clock_.leave_out(time_once([&] { unchecked_.push_back({call, on_cpu(logits), draw, token}); }));
    if (!token) {
      check();
      throw no_finite_score(on_cpu(logits));
    }
    tokens_.push_back(*token);
    // On libtorch, reading the token has waited for all work anyway.
    if (decoder().device().needs_placement()) confirm();
    const bool check_can_wait =
        is_in_checked_run && (index + 1) % tokens_checked_together != 0 && !is_last && !rules_.is_end_token(*token);
    if (!check_can_wait) {
      check();
      give_out_new_tokens();
    }
    if (!queues_ahead && !has_ended()) start(next, choice.ids);
  }

  static Error no_finite_score(const at::Tensor& logits) {
    if (logits.max().isfinite().item<bool>())
      return {ExitCode::BadInput, "the model's generation settings forbid every token"};
    return {ExitCode::FailsOnCpu, "the model's logits hold NaN or infinity, so they give no token"};
  }

  std::string place_of(const DecoderCall& call) const {
    return call.end() < prompt_length_ ? concat("in the prompt, at token ", call.end() - 1)
                                       : concat("for new token ", call.end() - prompt_length_);
  }

  void check() {
    if (unchecked_.empty()) return;
    confirm();
    clock_.leave_out(time_once([&] { compare_with_cpu(); }));
    for (const Unchecked& step : std::exchange(unchecked_, {})) {
      generator_.backend_.checked_shapes.insert(step.call.shape());
      about_.checked_tokens += step.draw ? 1 : 0;
    }
  }

  void compare_with_cpu() {
    generator_.progress_.enter(Stage::Cpu);
    std::vector<at::Tensor> rows;
    rows.reserve(unchecked_.size());
    for (const Unchecked& step : unchecked_) rows.push_back(step.logits[0]);
    std::vector<LeafComparison> results =
        generator_.logit_check_.judge(at::cat(rows), unchecked_.front().call.end() - 1, tokens_, decoder());
    generator_.progress_.enter(stage_of_work_on(decoder().device()));
    for (size_t i = 0; i < results.size(); ++i) {
      const auto& [call, logits, draw, token] = unchecked_[i];
      LeafComparison& result = results[i];
      if (result.status == Status::Mismatch) result.message += ", " + place_of(call);
      generator_.record(result);
      if (result.status == Status::Mismatch) {
        generator_.note_wrong(call);
        throw wrong_logits(result, decoder().precision());
      }
      if (draw && !generator_.cpu_sampler().allows(token, logits, std::span(tokens_).first(call.end()), *draw))
        throw Error(ExitCode::Mismatch,
                    concat(decoder().device().label(),
                           " has chosen another token than the CPU does from the same logits, ", place_of(call)));
    }
  }

  void give_out_new_tokens() {
    AnswerPiece piece;
    for (; given_out_ < length() && about_.ended_by.empty(); ++given_out_) {
      const int64_t token = tokens_[given_out_];
      piece.token_ids.push_back(token);
      piece.text += stream_.take(token);
      if (given_out_ + 1 == longest_)
        about_.ended_by = longest_ - prompt_length_ == rules_.max_new_tokens ? "max_new_tokens" : "context";
      if (rules_.is_end_token(token)) about_.ended_by = "end_token";
      if (stream_.has_met_stop()) about_.ended_by = "stop_text";
    }
    give_out(piece);
  }

  void give_out(const AnswerPiece& piece) {
    if (piece.text.empty() && piece.token_ids.empty()) return;
    answer_.text += piece.text;
    answer_.token_ids.insert(answer_.token_ids.end(), piece.token_ids.begin(), piece.token_ids.end());
    if (request_.take_piece) request_.take_piece(piece);
  }

  Generator& generator_;
  const GenerationRequest& request_;
  const GenerationRules& rules_;
  const DecoderForm& form_;
  TokenIds& tokens_;
  int64_t& cached_;
  int64_t prompt_length_;
  int64_t longest_;
  int64_t given_out_;  // Both count the prompt too.
  int64_t confirmed_;
  AnswerStream stream_;
  DecoderCall last_call_;
  at::Tensor logits_;                 // Of that call.
  std::vector<Unchecked> unchecked_;  // At consecutive positions.
  StepClock clock_;
  AnswerPiece answer_;
  Generation about_;
};

Generator::Generator(const LanguageModel& model, const Program& frozen, std::shared_ptr<const Device> device,
                     const BackendOptions& options, GenerationRules rules, const Progress& progress)
    : model_(model),
      rules_(std::move(rules)),
      progress_(progress),
      backend_(model, frozen, std::move(device), options, rules_.settings.sampling, progress),
      logit_check_(model, frozen, options.session.plans.comparison) {}

Findings Generator::take_findings() {
  Findings findings = backend_.take_findings();
  add_all(findings, logit_check_.take_findings());
  return findings;
}

Sampler& Generator::cpu_sampler() {
  return cpu_sampler_ ? *cpu_sampler_ : cpu_sampler_.emplace(rules_.settings.sampling, cpu_device());
}

// The one with the largest error stands for all.
void Generator::record(const LeafComparison& result) {
  const bool is_worst =
      comparison_.outputs.empty() || result.status == Status::Mismatch ||
      (comparison_.status != Status::Mismatch && result.max_abs_error > comparison_.outputs[0].max_abs_error);
  if (is_worst) comparison_ = {result.status, backend_.decoder().precision().name, {result}};
}

void Generator::note_wrong(const DecoderCall& call) {
  std::erase_if(suspects_, [&](const DecoderCall& other) { return other.start >= call.start; });
  suspects_.push_back(call);
}

void Generator::with_recovery(const std::function<void()>& work) {
  while (true) {
    std::optional<Error> failure;
    Findings findings;
    try {
      progress_.enter(stage_of_work_on(backend_.device()));
      work();
      return;
    } catch (const Error& error) {
      failure = error;
      findings = findings_of(error);
    } catch (const std::exception& error) {
      progress_.log(error.what());
      failure = device_failure(error, backend_.device());
    }
    cached_ = 0;
    const ErrorWithFindings error(*failure, findings);
    if (!std::exchange(may_recover_, true) || !backend_.recover_from(error, suspects_, tokens_))
      throw ErrorWithFindings(error);
    comparison_ = {};
  }
}

Generated Generator::generate(const GenerationRequest& request) {
  require_room(request.prompt, model_.form());
  const int64_t shared = std::ranges::mismatch(tokens_, request.prompt).in1 - tokens_.begin();
  cached_ = request.keeps_caches ? std::min(cached_, shared) : 0;
  if (cached_ == 0) backend_.decoder().drop_caches();
  tokens_ = request.prompt;
  Writing writing(*this, request);
  with_recovery([&] { writing.run(); });
  return writing.finish();
}

at::Tensor Generator::logits_of(const TokenIds& tokens, int64_t first, int64_t end) {
  tokens_ = tokens;
  cached_ = std::min(cached_, first);
  if (cached_ == 0) backend_.decoder().drop_caches();
  std::vector<at::Tensor> parts;
  with_recovery([&] {
    Decoder& decoder = backend_.decoder();
    parts.clear();
    while (cached_ < end) {
      DecoderCall call = model_.form().next_call(cached_, cached_ < first ? first : end, decoder.capacity());
      call.wants_all_rows = cached_ >= first;
      decoder.make_room_for(call, false);
      const at::Tensor logits = on_cpu(decoder.start(call, tokens));
      decoder.wait();
      if (call.wants_all_rows) parts.push_back(logits[0].narrow(0, 0, call.count));
      cached_ = call.end();
    }
  });
  return at::cat(parts);
}

}  // namespace mpsrun
