#include "commands/compare/transcripts.h"

#include "base/text.h"
#include "commands/generate/setup.h"
#include "data/text/word_errors.h"

namespace mpsrun {
namespace {

class Transcriber {
 public:
  Transcriber(OpenedSide& side, Context& context) : side_(side), findings_(context.report.findings) {
    if (!generates_text(side.model, side.job.answer.task)) {
      with_ctc_.emplace(side, context);
      return;
    }
    GenerationSetup& setup = whisper_.emplace(side.job, side.model, context);
    BackendOptions options = setup.backend_options();
    options.announce = nullptr;
    generator_ = setup.make_generator(side.device, options, setup.rules());
  }

  std::string text_of(const Item& item) {
    std::optional<std::string> text;
    if (with_ctc_) text = with_ctc_->run_whole(with_ctc_->bind(item), false).transcript;
    if (whisper_) text = text_of_whisper(*whisper_, item);
    if (!text)
      throw Error(ExitCode::BadInput, "these models are compared on recordings",
                  "Give one with -i, or a folder of them.");
    return *text;
  }

  bool is_loaded() const { return !generator_ || generator_->backend().is_loaded(); }

  ComparedModel describe() const {
    return describe_side(side_.job, generator_ ? generator_->backend().device() : *side_.device, side_.model);
  }

 private:
  std::optional<std::string> text_of_whisper(const GenerationSetup& setup, const Item& item) {
    const GenerationRequest request{setup.prompt_of_item(item, side_.job.generation), side_.job.seed};
    if (!request.prompt.recording) return std::nullopt;
    Generated generated;
    about(side_.job.model,
          [&] { setup.report_on(*generator_, [&] { generated = setup.generate(*generator_, request); }); });
    for (Finding& finding : generated.findings) finding.message.insert(0, side_.job.model + ": ");
    tell_warnings(item, generated.findings, findings_);
    return generated.answer.text;
  }

  OpenedSide& side_;
  Findings& findings_;
  std::optional<ComparedSide> with_ctc_;
  std::optional<GenerationSetup> whisper_;
  std::unique_ptr<Generator> generator_;
};

}  // namespace

bool transcribes(const OpenedSide& side) {
  return stated_task(side.model, side.job.answer.task).task == Task::Transcribe;
}

std::string word_error_members(const std::string& first, const std::string& second) {
  const std::vector<std::string> words = words_in(first);
  return concat(R"("word_errors":)", edit_distance(words, words_in(second)), R"(,"words":)", words.size());
}

void compare_transcripts(OpenedSide& first_side, OpenedSide& second_side, Context& context) {
  Transcriber first(first_side, context);
  Transcriber second(second_side, context);
  const auto describe_both = [&] { context.report.compare = {.models = {first.describe(), second.describe()}}; };
  describe_both();
  context.enter(Stage::Items);
  while (const std::optional<Item> item = context.orders().pop().value_or(Order()).item) {
    if (item->sets_columns) continue;
    try {
      const std::string text = first.text_of(*item);
      const std::string line = concat(R"({"id":)", item->id, ',', word_error_members(text, second.text_of(*item)), '}');
      context.send({.answer = ItemResult{item->index, line}});
    } catch (const Error& error) {
      if (!first.is_loaded() || !second.is_loaded()) throw;
      context.send({.answer = failed_result(*item, error)});
    }
  }
  remove_repeats(context.report.findings);
  describe_both();
}

}  // namespace mpsrun
