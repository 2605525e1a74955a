#include "generation/steps.h"

#include <ATen/ops/cat.h>

#include "base/text.h"
#include "data/tensor/foreign_elements.h"
#include "graph/runtime/foreign_device.h"

namespace mpsrun {
namespace {

Error mismatch(const std::string& message, const Precision& precision) {
  return {ExitCode::Mismatch, message,
          concat("mpsrun diff names the first operator that disagrees, and --repair works around it.",
                 precision.is_coarse() ? "\nIf it passes with --dtype float32, half precision is the cause." : "")};
}

}  // namespace

Error no_finite_score(const at::Tensor& logits) {
  if (logits.max().isfinite().item<bool>())
    return {ExitCode::BadInput, "the model's generation settings forbid every token"};
  return {ExitCode::FailsOnCpu, "the model's logits hold NaN or infinity, so they give no token"};
}

Steps::Steps(const LanguageModel& model, const FrozenPrograms& frozen, std::shared_ptr<const Device> device,
             const BackendOptions& options, const Progress& progress)
    : model_(model),
      progress_(progress),
      backend_(model, frozen, std::move(device), options, progress),
      logit_check_(model, frozen.decoder, options.session.plans.comparison),
      cpu_samplers_(cpu_device()) {}

void Steps::begin(const GenerationRequest& request, const GenerationRules& rules) {
  request_ = &request;
  rules_ = &rules;
  const Prompt& prompt = request.prompt;
  if (!request.keeps_caches || prompt.source != backend_.encoded) {
    backend_.encoded.reset();
    cached_ = 0;
  }
  cached_ = std::min<int64_t>(cached_, std::ranges::mismatch(tokens(), prompt.tokens).in1 - tokens().begin());
  suspects_ = {prompt.source, {}, prompt.tokens};
  given_out = length();
  longest_ = length() + std::min(rules.max_new_tokens.value_or(INT32_MAX), model_.form().context() - length());
  checked_tokens = 0;
  clock = {};
}

void Steps::with_recovery(const std::function<void()>& work) {
  while (true) {
    std::optional<Error> failure;
    Findings findings;
    try {
      progress_.enter(stage_of_work_on(backend_.device()));
      tokens().resize(given_out);
      confirmed_ = given_out;
      suspects_.calls.clear();
      if (cached_ == 0) decoder().drop_caches();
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
    if (!std::exchange(may_recover_, true) || !backend_.recover_from(error, suspects_)) throw ErrorWithFindings(error);
    comparison_ = {};
  }
}

// No other way can make up for tokens that were given out before the failure showed.
void Steps::confirm() {
  may_recover_ = given_out <= confirmed_;
  decoder().wait();
  may_recover_ = true;
  confirmed_ = length();
}

bool Steps::is_unchecked_shape(const DecoderCall& call) const {
  return request_->checks != TokenChecks::None && !backend_.checked_shapes.contains(call.shape());
}

// The check of the logits starts from the device's outputs here, so these have a check of their own.
void Steps::encode() {
  const std::shared_ptr<const Source>& source = suspects_.source;
  if (source == backend_.encoded) return;
  Encoder& encoder = backend_.encoder();
  const bool is_first = !encoder.has_made(*source);
  std::vector<at::Tensor> outputs;
  const double ms = time_once([&] { outputs = encoder.start(*source); });
  if (is_first) clock.note_first_call(ms);
  decoder().set_source(outputs);
  const TokenChecks checks = request_->checks;
  if (checks >= TokenChecks::FirstTokens || (checks == TokenChecks::NewShapes && !encoder.has_checked(*source))) {
    confirm();
    std::optional<LeafComparison> wrong;
    clock.leave_out(time_once([&] { wrong = encoder.find_mismatch(*source, outputs); }));
    if (wrong) {
      record(*wrong);
      throw mismatch("the encoder's outputs do not match the CPU's: " + wrong->message, decoder().precision());
    }
  }
  backend_.encoded = source;
}

void Steps::make_call(const DecoderCall& call, const std::function<at::Tensor()>& make) {
  const auto has_its_shape = [&](const DecoderCall& other) { return other.shape() == call.shape(); };
  if (std::ranges::none_of(suspects_.calls, has_its_shape)) suspects_.calls.push_back(call);
  const bool is_first = !decoder().has_made(call);
  if (is_first || call.capacity != decoder().capacity()) confirm();
  const double ms = time_once([&] {
    decoder().make_room_for(call, is_unchecked_shape(call));
    logits_ = make();
  });
  if (is_first) clock.note_first_call(ms);
  last_call_ = call;
}

void Steps::start(const DecoderCall& call, const at::Tensor& ids) {
  make_call(call, [&] { return ids.defined() ? decoder().start_with(call, ids) : decoder().start(call, tokens()); });
  cached_ = call.end();
}

void Steps::step_beams(const DecoderCall& call, const TokenIds& tokens) {
  cached_ = 0;  // No one text is.
  make_call(call, [&] { return decoder().step_beams(call, tokens); });
}

void Steps::feed() {
  encode();
  cached_ = std::min(cached_, length() - 1);
  while (!is_interrupted()) {
    start(decoder().next_call(cached_, length()));
    if (cached_ == length()) return;
    // Pieces that are queued would each hold their memory.
    confirm();
    if (is_unchecked_shape(last_call_) || request_->checks == TokenChecks::EveryToken)
      check({{last_call_, on_cpu(logits_)}});
  }
}

at::Tensor Steps::logits_of_all(int64_t first, int64_t end) {
  encode();
  std::vector<at::Tensor> parts;
  for (cached_ = std::min(cached_, first); cached_ < end;) {
    DecoderCall call = decoder().next_call(cached_, cached_ < first ? first : end);
    call.wants_all_rows = cached_ >= first;
    start(call);
    const at::Tensor logits = on_cpu(logits_);
    confirm();
    if (call.wants_all_rows) parts.push_back(logits[0].narrow(0, 0, call.count));
  }
  return at::cat(parts);
}

void Steps::require_scored_tokens() const {
  const int64_t highest = rules_->settings.highest_scored_id();
  if (highest >= logits_.size(-1))
    throw Error(ExitCode::BadModelFile,
                concat("the model's generation settings name the id ", highest, ", which it does not have"));
}

std::string Steps::place_of(const DecoderCall& call) const {
  return call.end() < prompt_length() ? concat("in the prompt, at token ", call.end() - 1)
                                      : concat("for new token ", call.end() - prompt_length());
}

void Steps::check(const std::vector<UncheckedStep>& steps, int64_t beam) {
  if (steps.empty()) return;
  confirm();
  clock.leave_out(time_once([&] { compare_with_cpu(steps, beam); }));
  for (const UncheckedStep& step : steps) backend_.checked_shapes.insert(step.call.shape());
}

void Steps::compare_with_cpu(const std::vector<UncheckedStep>& steps, int64_t beam) {
  progress_.enter(Stage::Cpu);
  std::vector<at::Tensor> rows;
  rows.reserve(steps.size());
  for (const UncheckedStep& step : steps) rows.push_back(step.logits[0]);
  std::vector<LeafComparison> results =
      logit_check_.judge(at::cat(rows), steps.front().call.end() - 1, {tokens(), decoder(), beam});
  progress_.enter(stage_of_work_on(decoder().device()));
  for (size_t i = 0; i < results.size(); ++i) {
    const UncheckedStep& step = steps[i];
    LeafComparison& result = results[i];
    if (result.status == Status::Mismatch) result.message += ", " + place_of(step.call);
    record(result);
    if (result.status == Status::Mismatch) {
      std::erase_if(suspects_.calls, [&](const DecoderCall& other) { return other.start >= step.call.start; });
      suspects_.calls.push_back(step.call);
      throw mismatch("the logits do not match the CPU's: " + result.message, decoder().precision());
    }
    if (step.draw &&
        !cpu_sampler().allows(step.token, step.logits, std::span(tokens()).first(step.call.end()), *step.draw))
      throw Error(ExitCode::Mismatch,
                  concat(decoder().device().label(),
                         " has chosen another token than the CPU does from the same logits, ", place_of(step.call)));
  }
}

// The one with the largest error stands for all.
void Steps::record(const LeafComparison& result) {
  const bool is_worst =
      comparison_.outputs.empty() || result.status == Status::Mismatch ||
      (comparison_.status != Status::Mismatch && result.max_abs_error > comparison_.outputs[0].max_abs_error);
  if (is_worst) comparison_ = {result.status, decoder().precision().name, {result}};
}

std::string Steps::limit_reached_at(int64_t length) const {
  if (length < longest_) return {};
  return longest_ - prompt_length() == rules_->max_new_tokens ? "max_new_tokens" : "context";
}

Generated Steps::finish(AnswerPiece answer, const std::string& ended_by) {
  Generated generated{std::move(answer), {}};
  Generation& about = generated.about;
  about.prompt_tokens = std::ssize(request_->prompt.text_ids());
  about.new_tokens = std::ssize(generated.answer.token_ids);
  about.checked_tokens = checked_tokens;
  about.ended_by = ended_by;
  if (!ended_by.empty()) about.finish_reason = ended_by == "end_token" || ended_by == "stop_text" ? "stop" : "length";
  generated.findings = request_->prompt.findings;
  if (!decoder().device().is_timed()) return generated;
  clock.describe(about);
  if (const ForeignDevice* foreign = as_foreign(decoder().device()))
    about.peak_device_bytes = foreign->take_peak_bytes();
  generated.step_ms = clock.step_ms();
  generated.working_ms = clock.working_ms();
  return generated;
}

Findings Steps::take_findings() {
  Findings findings = backend_.take_findings();
  add_all(findings, logit_check_.take_findings());
  return findings;
}

}  // namespace mpsrun
