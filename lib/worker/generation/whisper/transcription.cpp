#include "generation/whisper/transcription.h"

#include <numeric>

#include "base/text.h"
#include "base/wording.h"
#include "data/text/timed_tokens.h"

namespace mpsrun {
namespace {

// As in OpenAI's own decoding.
constexpr double likely_silence = 0.6;
constexpr double unsure_log_probability = -1;
constexpr std::array retry_temperatures{0.2, 0.4, 0.6, 0.8, 1.0};

constexpr int64_t windows_between_checks = 20;

class Transcription {
 public:
  Transcription(Generator& generator, const GenerationRequest& request, const GenerationOptions& options)
      : generator_(generator),
        request_(request),
        model_(generator.model()),
        speech_(model_.speech()),
        spectrogram_(*request.prompt.recording),
        open_prompt_(speech_.prompt_for(options.language, options.translates)),
        is_guarded_(!options.raw),
        stream_(model_.detokenizer()) {}

  Generated run() {
    for (int64_t index = 0; frame_ < spectrogram_.frames(); ++index) transcribe_window(index);
    const char* raw_hint = "--raw keeps what the model writes there.";
    note({FindingKind::SilenceSkipped, Severity::Note, "no speech was heard"}, silent_, raw_hint);
    note({FindingKind::SilenceSkipped, Severity::Warning, "there is sound, but no text that the model is sure of,"},
         unclear_, raw_hint);
    note(
        {FindingKind::RepeatsBroken, Severity::Warning, "the model repeated itself without end, so its text is unsure"},
        looping_, raw_hint);
    note({FindingKind::TextCut, Severity::Warning, "a window's tokens ran out, so words may be missing"}, cut_, "");
    Generation& about = whole_.about;
    about.prompt_tokens = std::ssize(prompt_);
    about.finish_reason = cut_.empty() ? "stop" : "length";
    if (cut_.empty()) about.ended_by = "recording";
    about.recording_seconds = spectrogram_.recording().seconds();
    if (whole_.working_ms > 0) about.transcription_ms = whole_.working_ms;
    const double steps_ms = std::accumulate(whole_.step_ms.begin(), whole_.step_ms.end(), 0.0);
    if (steps_ms > 0) about.tokens_per_second = 1000 * static_cast<double>(whole_.step_ms.size()) / steps_ms;
    if (!whole_.answer.cues.empty()) whole_.language = speech_.language_in(prompt_);
    return whole_;
  }

 private:
  using Stretches = std::vector<std::pair<int64_t, int64_t>>;  // In frames.

  double seconds_at(int64_t frame) const {
    return static_cast<double>(frame * speech_.samples_per_frame) /
           static_cast<double>(spectrogram_.recording().rate());
  }

  double recorded_seconds_at(int64_t frame) const {
    return std::min(seconds_at(frame), spectrogram_.recording().seconds());
  }

  void transcribe_window(int64_t index) {
    const Spectrogram::Window window = spectrogram_.window_at(frame_);
    // Only the second shows whether anything is left over from the first.
    const bool has_turn =
        index == 1 || index % windows_between_checks == 0 || request_.checks == TokenChecks::EveryToken;
    GenerationRequest request{.prompt = model_.prompt_of_source({{window.features}}),
                              .seed = request_.seed + index * (retry_temperatures.size() + 1),
                              .checks = has_turn ? request_.checks : std::min(request_.checks, TokenChecks::NewShapes),
                              .keeps_caches = true};
    const auto [logits, listening] = generator_.predict(request);
    count(listening);
    const bool may_be_silent = is_guarded_ && logits.softmax(0)[speech_.no_speech()].item<double>() > likely_silence;
    request.prompt.tokens = prompt_.empty() ? completed_prompt(request.prompt.tokens, logits) : prompt_;
    request.needs_probability = may_be_silent;

    const int64_t end = std::min(frame_ + speech_.frames_per_window, spectrogram_.frames());
    const int64_t quiet_frames = window.first_syllable.value_or(speech_.frames_per_window);
    const bool is_skipped = may_be_silent && quiet_frames > speech_.frames_per_window * 2 / 3;
    if (const std::optional<TokenIds> tokens = is_skipped ? std::nullopt : decode(request, end)) {
      prompt_ = request.prompt.tokens;
      give_out(take_segments(*tokens, end));
      return;
    }
    // The next window starts a little before the first sound, or before a word that this one's end may cut.
    const bool starts_quietly = quiet_frames > speech_.frames_per_window / 10;
    const bool is_all = !starts_quietly || (!window.first_syllable && end == spectrogram_.frames());
    const int64_t next = is_all ? end : frame_ + quiet_frames - speech_.frames_per_window / 100;
    extend(starts_quietly ? silent_ : unclear_, next);
    frame_ = next;
    give_out({});
  }

  // Silence would give any language, so it is taken from the first window with speech.
  TokenIds completed_prompt(TokenIds prompt, const at::Tensor& logits) const {
    const auto score = [&](const auto& language) { return logits[language.second].template item<float>(); };
    for (const std::optional<int64_t> token : open_prompt_) {
      if (token || !speech_.languages.empty())
        prompt.push_back(token ? *token : std::ranges::max_element(speech_.languages, {}, score)->second);
    }
    return prompt;
  }

  // Nothing for silence. A text that runs in a loop is written again, with more chance each time.
  std::optional<TokenIds> decode(GenerationRequest request, int64_t end) {
    TokenIds so_far;
    request.take_piece = [&](const AnswerPiece& piece) {
      std::ranges::copy(piece.token_ids, std::back_inserter(so_far));
    };
    if (is_guarded_ && generator_.rules().settings.beams.count == 1)
      request.is_interrupted = [&] { return looping_tail(so_far) > 0; };
    for (size_t attempt = 0;; ++attempt) {
      so_far.clear();
      const Generated written = generator_.generate(request);
      count(written);
      TokenIds tokens = written.answer.token_ids;
      const bool is_unsure = written.log_probability < unsure_log_probability * static_cast<double>(tokens.size());
      const bool has_ended = written.about.ended_by == "end_token";
      if (has_ended) tokens.pop_back();
      TokenIds unrepeated = without_repeated_text(tokens, speech_.first_timestamp);
      const bool loops = is_guarded_ && (looping_tail(tokens) > 0 || (!has_ended && unrepeated != tokens));
      if (request.needs_probability && is_unsure) return std::nullopt;
      if (!loops && !has_ended && !segments_of(tokens, speech_.first_timestamp, 0).resumes_at) {
        extend(cut_, end);
        whole_.about.ended_by = written.about.ended_by;
      }
      if (!loops) return tokens;
      if (attempt == 0) extend(looping_, end);
      if (attempt == retry_temperatures.size()) return unrepeated;
      GenerationSettings& settings = request.rules.emplace(generator_.rules()).settings;
      settings.beams.count = 1;
      settings.sampling.is_random = true;
      settings.sampling.temperature = retry_temperatures.at(attempt);
      ++request.seed;
    }
  }

  // It moves on to where the next window starts.
  AnswerPiece take_segments(const TokenIds& tokens, int64_t end) {
    const int64_t frames_per_stamp = speech_.frames_per_timestamp;
    const auto [segments, resumes_at] = segments_of(tokens, speech_.first_timestamp, (end - frame_) / frames_per_stamp);
    AnswerPiece piece;
    for (const TimedSegment& segment : segments) {
      std::ranges::copy(segment.tokens, std::back_inserter(piece.token_ids));
      TokenIds words = segment.tokens;
      std::erase_if(words, [&](int64_t token) { return token >= speech_.first_timestamp; });
      for (const int64_t token : words) piece.text += stream_.take(token);
      const std::string text(trim(model_.detokenizer().decode(words)));
      if (text.empty()) continue;
      piece.cues.push_back({seconds_at(frame_ + segment.start * frames_per_stamp),
                            seconds_at(frame_ + segment.end * frames_per_stamp), text});
    }
    frame_ = resumes_at > 0 ? frame_ + resumes_at.value_or(0) * frames_per_stamp : end;
    return piece;
  }

  // The whole text neither starts nor ends with a space.
  void give_out(AnswerPiece piece) {
    constexpr const char* spaces = " \t\r\n";
    held_ += piece.text + (frame_ >= spectrogram_.frames() ? stream_.finish() : "");
    if (whole_.answer.text.empty()) held_.erase(0, held_.find_first_not_of(spaces));
    piece.text = held_.substr(0, held_.find_last_not_of(spaces) + 1);
    held_.erase(0, piece.text.size());
    piece.seconds_done = recorded_seconds_at(frame_);
    piece.recording_seconds = spectrogram_.recording().seconds();
    whole_.answer.append(piece);
    if (request_.take_piece) request_.take_piece(piece);
  }

  void count(const Generated& part) {
    Generation& about = whole_.about;
    if (about.new_tokens == 0 && part.about.first_token_ms)
      about.first_token_ms = about.first_token_ms.value_or(0) + *part.about.first_token_ms;
    if (part.about.compile_ms) about.compile_ms = about.compile_ms.value_or(0) + *part.about.compile_ms;
    about.peak_device_bytes = std::max(about.peak_device_bytes, part.about.peak_device_bytes);
    about.new_tokens += part.about.new_tokens;
    about.checked_tokens += part.about.checked_tokens;
    whole_.working_ms += part.working_ms;
    std::ranges::copy(part.step_ms, std::back_inserter(whole_.step_ms));
  }

  void extend(Stretches& stretches, int64_t end) const {
    if (stretches.empty() || stretches.back().second < frame_) stretches.emplace_back(frame_, end);
    stretches.back().second = end;
  }

  // A moment at the end of a recording is not worth a word.
  void note(Finding finding, const Stretches& stretches, const char* hint) {
    std::vector<std::string> times;
    for (const auto& [first, end] : stretches) {
      const double until = recorded_seconds_at(end);
      if (first == 0 || finding.kind != FindingKind::SilenceSkipped || until - seconds_at(first) >= 1)
        times.push_back(concat(format_duration(seconds_at(first)), " to ", format_duration(std::round(until))));
    }
    if (times.empty()) return;
    finding.message += " from " + list_some(times, 10);
    finding.hint = hint;
    whole_.findings.push_back(finding);
  }

  Generator& generator_;
  const GenerationRequest& request_;
  const LanguageModel& model_;
  const SpeechSettings& speech_;
  const Spectrogram& spectrogram_;
  std::vector<std::optional<int64_t>> open_prompt_;
  TokenIds prompt_;  // Empty until the language is known.
  bool is_guarded_;  // Against text for silence, and against loops.
  int64_t frame_ = 0;
  TextStream stream_;
  std::string held_;
  Stretches silent_;
  Stretches unclear_;
  Stretches looping_;
  Stretches cut_;
  Generated whole_;
};

}  // namespace

Generated transcribe(Generator& generator, const GenerationRequest& request, const GenerationOptions& options) {
  return Transcription(generator, request, options).run();
}

}  // namespace mpsrun
