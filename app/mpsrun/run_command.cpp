#include <unistd.h>

#include <CLI/CLI.hpp>

#include "base/wording.h"
#include "batch/progress_bar.h"
#include "commands.h"
#include "printing.h"
#include "process/assertions.h"
#include "process/supervise.h"
#include "report/streamed_text.h"

namespace mpsrun {

namespace {

// Prints an answer as it comes: a transcript cue by cue, over a line with the progress.
class AnswerPrinter {
 public:
  AnswerPrinter(const Presentation& presentation, bool is_alone)
      : is_alone_(is_alone),
        is_for_program_(is_alone && isatty(STDOUT_FILENO) == 0),
        shows_text_(is_alone || presentation.shows_text()),
        shows_progress_(isatty(STDERR_FILENO) != 0 && !presentation.quiet && !presentation.verbose &&
                        is_for_program_ == is_alone) {}

  void show(const AnswerPiece& piece) {
    has_started_ = true;
    progress_.hide();
    if (shows_text_) print(is_for_program_ ? piece.text : text_.add(shown_text(piece)));
    if (shows_progress_ && piece.is_of_transcript()) progress_.show(piece);
  }

  void finish() {
    progress_.hide();
    print(text_.finish());
  }

  bool has_started() const { return has_started_; }

 private:
  std::string shown_text(const AnswerPiece& piece) const {
    if (is_alone_ || !piece.is_of_transcript()) return piece.text;
    std::string lines;
    for (const Cue& cue : piece.cues) lines += concat('[', format_duration(cue.start), "] ", cue.text, '\n');
    return lines;
  }

  bool is_alone_;
  bool is_for_program_;
  bool shows_text_;
  bool shows_progress_;
  bool has_started_ = false;
  StreamedText text_;
  RecordingProgress progress_;
};

Report perform_run(Request& request, const LogSink& log) {
  Presentation& presentation = request.presentation;
  const bool prints_answer_alone = request.job.output == "-";
  if (prints_answer_alone && presentation.json)
    throw Error(ExitCode::BadInput, "-o - and --json both need standard output");
  AnswerPrinter printer(presentation, prints_answer_alone);
  Report report = Supervisor(log, [&](const AnswerPiece& piece) { printer.show(piece); }).perform(request.job);
  printer.finish();
  if (prints_answer_alone) presentation.quiet = true;
  if (presentation.shows_text() && printer.has_started() && report.answer) {
    report.answer.reset();
    print("\n");
  }
  return report;
}

}  // namespace

void add_run_command(CLI::App& app, Request& request) {
  Job& job = request.job;
  CLI::App& run =
      add_command(app, "run", "Run a model on the GPU, check it against the CPU and time both", Command::Run, request,
                  [&request](const LogSink& log) { return perform_run(request, log); });
  run.add_option("MODEL", job.model, "A .pt2 or TorchScript file")->type_name("")->required();
  add_input_options(run, job);
  add_generation_options(run, job);
  add_speech_options(run, job);
  add_device_option(run, job);
  add_engine_option(run, job);
  add_adaptation_options(run, job);
  auto* repair =
      run.add_flag("--repair", job.repair, "Works around operators that disagree with the CPU")->group("Device");
  run.add_flag("--strict", job.strict, "Exits 5 if a plain load and .to(device) would not work")->group("Device");

  run.add_option(
         "-o,--output", job.output,
         "Saves the outputs (.npz .npy .safetensors .pt .json .csv .wav) or the answer (.txt .srt .vtt .png .jpg -)")
      ->type_name("FILE")
      ->group("Outputs");
  run.add_option("--expect", job.expect, "Compares with saved outputs, or a saved answer")
      ->type_name("FILE")
      ->group("Outputs");
  run.add_option("--expect-output")
      ->description("Exits 1 unless an output has this shape and dtype; ? is any size")
      ->multi_option_policy(CLI::MultiOptionPolicy::TakeAll)
      ->each([&job](const std::string& text) { job.assertions.outputs.push_back(parse_expected_shape(text)); })
      ->type_name("[NAME=]SHAPE[:DTYPE]")
      ->group("Outputs");
  run.add_option_function<std::string>(
         "--expect-answer", [&job](const std::string& text) { job.assertions.answer = text; },
         "Exits 1 unless this is the answer, as -o - prints it")
      ->type_name("TEXT")
      ->group("Outputs");
  add_presentation_options(run, job);
  add_comparison_options(run, job);

  add_timing_options(run, job);
  auto* most = add_amount(
      run, "--max-ms", [&job](double ms) { job.assertions.most_ms = ms; }, "Exits 8 if the median call takes longer");
  auto* least = add_amount(
      run, "--min-speedup", [&job](double factor) { job.assertions.least_speedup = factor; },
      "Exits 8 if the speed-up over the CPU is less");
  auto* rate = add_amount(
      run, "--min-tokens-per-second", [&job](double tokens) { job.assertions.least_tokens_per_second = tokens; },
      "Exits 8 if it generates fewer");
  for (auto* required : {most, least, rate}) required->type_name("X")->group("Timing");
  run.add_flag("--once", job.once, "One inference: no CPU reference and no timing loop")
      ->excludes(run.get_option("--warmup"), run.get_option("--iterations"), repair, most, least)
      ->group("Timing");

  add_general_options(run, job, request.presentation);
  run.footer(
      "Examples:\n"
      "  mpsrun model.pt2\n"
      "  mpsrun resnet18.pt2 -i cat.jpg --labels imagenet.txt\n"
      "  mpsrun smol.pt2 --text \"Why is the sky blue?\"\n"
      "  mpsrun whisper.pt2 -i interview.m4a -o interview.srt\n"
      "  mpsrun model.pt2 -i 8x3x224x224 --dtype float16\n"
      "  mpsrun model.pt2 -i batch.npz -o outputs.npz --once\n"
      "  mpsrun model.pt2 -d mps-emulated --strict --json");
}

Job parse_run_flags(const std::string& model, const std::vector<std::string>& flags) {
  CLI::App app;
  Request request;
  add_run_command(app, request);
  std::vector<std::string> words{"run", "model"};
  words.insert(words.end(), flags.begin(), flags.end());
  try {
    parse_words(app, words);
  } catch (const CLI::ParseError& error) {
    throw Error(ExitCode::BadInput, error.what());
  }
  request.job.model = model;
  return request.job;
}

std::vector<FlagKey> run_flag_keys() {
  CLI::App app;
  Request request;
  add_run_command(app, request);
  const std::set<std::string> not_keys{"help", "json", "verbose", "quiet"};
  std::vector<FlagKey> keys;
  for (const CLI::Option* option : app.get_subcommand("run")->get_options()) {
    if (option->get_lnames().empty() || not_keys.contains(option->get_lnames().front())) continue;
    const bool repeats = option->get_multi_option_policy() == CLI::MultiOptionPolicy::TakeAll;
    const FlagKey::Takes values = repeats ? FlagKey::Takes::Many : FlagKey::Takes::One;
    keys.push_back({option->get_lnames().front(), option->get_expected_max() == 0 ? FlagKey::Takes::Nothing : values,
                    option->get_description()});
  }
  return keys;
}

}  // namespace mpsrun
