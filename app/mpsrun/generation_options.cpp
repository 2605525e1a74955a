#include <CLI/CLI.hpp>

#include "options.h"

namespace mpsrun {

void add_generation_options(CLI::App& command, Job& job) {
  const std::string group = "Generation";
  GenerationOptions& options = job.generation;
  command
      .add_option_function<std::string>(
          "--system", [&options](const std::string& text) { options.system = text; }, "A system message")
      ->type_name("TEXT")
      ->group(group);
  command.add_flag("--raw", options.raw, "Takes the prompt without a chat template; keeps all that Whisper writes")
      ->group(group);
  command.add_flag("--special-tokens", options.special_tokens, "Lets the special tokens in a prompt act as such")
      ->group(group);
  const auto add_count = [&](const char* flag, std::optional<int64_t>& count, int least, const char* help) {
    command.add_option(flag, count, help)->type_name("N")->check(at_least(least))->group(group);
  };
  add_count("--max-new-tokens", options.max_new_tokens, 1,
            "Ends the answer there (default: at the end token or the context)");
  add_repeated(command, "--stop", options.stops, "Ends the answer before this text")
      ->check(CLI::Validator([](const std::string& text) { return text.empty() ? "it needs a text" : ""; }, ""))
      ->type_name("TEXT")
      ->group(group);
  add_amount(
      command, "--temperature", [&options](double value) { options.temperature = value; },
      "0 is greedy (default of these: the model's own)")
      ->type_name("X")
      ->group(group);
  add_count("--top-k", options.top_k, 0, "Samples among the N likeliest tokens; 0 is all");
  add_fraction(command, "--top-p", options.top_p, "Samples among the likeliest tokens that add up to X")->group(group);
  add_fraction(command, "--min-p", options.min_p, "Leaves out tokens under X times the likeliest")->group(group);
  const auto set_penalty = [&options](double penalty) {
    if (penalty < 1e-6 || penalty > 1e6)
      throw CLI::ValidationError("--repetition-penalty", "give a factor, such as 1.1; 1 is none");
    options.repetition_penalty = penalty;
  };
  add_amount(command, "--repetition-penalty", set_penalty, "Makes the tokens so far less likely; 1 is none")
      ->type_name("X")
      ->group(group);
  add_count("--beams", options.beams, 1, "Searches for the likeliest answer with N beams; 1 is no search");
}

void add_speech_options(CLI::App& command, Job& job, const std::string& group) {
  GenerationOptions& options = job.generation;
  command
      .add_option_function<std::string>(
          "--language", [&options](const std::string& code) { options.language = code; },
          "The language that Whisper hears, such as de (default: detected)")
      ->type_name("CODE")
      ->group(group);
  command.add_flag("--translate", options.translates, "Has Whisper translate into English")->group(group);
}

}  // namespace mpsrun
