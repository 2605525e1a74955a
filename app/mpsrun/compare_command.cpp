#include <CLI/CLI.hpp>

#include "commands.h"
#include "compare/totals.h"

namespace mpsrun {
namespace {

struct CompareRequest {
  std::array<std::string, 2> models;
  std::array<std::string, 2> flags;
  BatchRequest items;
  Thresholds thresholds;
};

// The flags that both share, under those of one side.
Job job_of_side(Job job, const std::string& model, const std::string& flags) {
  CLI::App app;
  CLI::App& side = *app.add_subcommand("side");
  add_input_options(side, job);
  add_speech_options(side, job);
  add_device_option(side, job);
  add_engine_option(side, job);
  add_adaptation_options(side, job);
  for (const char* shared : {"--input", "--text", "--classes", "--seed", "--macos"})
    side.remove_option(side.get_option(shared));
  try {
    app.parse("side " + flags);
  } catch (const CLI::ParseError& error) {
    throw Error(ExitCode::BadInput, concat("in the flags '", flags, "': ", error.what()),
                "They are those for the device, the dtype, preprocessing and Whisper's language.");
  }
  job.model = model;
  return job;
}

Report perform_comparison(const Request& request, CompareRequest compare, const LogSink& log) {
  Job job = with_cutting(request.job, compare.items);
  const Job shared = job;
  for (size_t i = 0; i < compare.models.size(); ++i)
    job.compared.push_back(job_of_side(shared, compare.models.at(i), compare.flags.at(i)));
  compare.items.shows_progress =
      isatty(STDERR_FILENO) != 0 && request.presentation.shows_text() && !request.presentation.verbose;
  Report report = supervise_comparison(job, compare.items, compare.thresholds, log);
  for (size_t i = 0; report.compare && i < compare.flags.size(); ++i)
    report.compare->models.at(i).flags = compare.flags.at(i);
  return report;
}

}  // namespace

void add_compare_command(CLI::App& app, Request& request) {
  Job& job = request.job;
  const auto asked = std::make_shared<CompareRequest>();
  CLI::App& compare =
      add_command(app, "compare", "Tell whether two models give the same answers, and which is smaller and faster",
                  Command::Compare, request,
                  [&request, asked](const LogSink& log) { return perform_comparison(request, *asked, log); });
  compare.add_option("A", asked->models[0], "A .pt2 or TorchScript file")->type_name("")->required();
  compare.add_option("B", asked->models[1], "Another, or the same")->type_name("")->required();
  add_paths(compare, "SOURCE", asked->items.sources, "Items, as for batch (default: one call, as for run)");
  compare.get_option("SOURCE")->required(false);
  add_cutting_options(compare, asked->items.cutting);
  compare
      .add_option("--label-column", asked->items.cutting.label_column,
                  "The column with each row's true label, for the accuracy")
      ->type_name("NAME")
      ->excludes("--lines")
      ->group("Items");
  compare.add_option("--labels", job.labels, "The names of the classes, if the models carry none")
      ->type_name("FILE")
      ->needs("--label-column")
      ->group("Items");
  add_input_options(compare, job);
  add_task_option(compare, job, "Inputs");
  compare
      .add_flag("--raw", job.generation.raw,
                "A language model takes a text without its chat template, here as with this flag")
      ->group("");
  compare.add_flag("--special-tokens", job.generation.special_tokens, "Lets the special tokens in a text act as such")
      ->group("Inputs");
  add_speech_options(compare, job, "Inputs");
  add_device_option(compare, job);
  add_engine_option(compare, job);
  add_adaptation_options(compare, job);
  compare.add_option("--flags-a", asked->flags[0], "Flags for A alone, in quotes")->type_name("FLAGS")->group("Device");
  compare.add_option("--flags-b", asked->flags[1], "Flags for B alone, such as \"--dtype float16\"")
      ->type_name("FLAGS")
      ->group("Device");

  const std::string group = "Comparison";
  Thresholds& thresholds = asked->thresholds;
  add_amount(
      compare, "--max-error", [&thresholds](double error) { thresholds.max_error = error; },
      "Exits 1 if a value differs by more")
      ->type_name("X")
      ->group(group);
  add_fraction(compare, "--min-cosine", thresholds.min_cosine, "Exits 1 if an item's cosine similarity is less")
      ->group(group);
  add_fraction(compare, "--min-agreement", thresholds.min_agreement,
               "Exits 1 if a smaller share has the same top class")
      ->group(group);
  add_amount(
      compare, "--max-kl", [&thresholds](double nats) { thresholds.max_kl = nats; },
      "Exits 1 if the mean KL divergence of B from A is larger")
      ->type_name("X")
      ->group(group);
  add_amount(
      compare, "--max-wer", [&thresholds](double rate) { thresholds.max_word_error_rate = rate; },
      "Exits 1 if the word error rate of B against A is larger, such as 0.05")
      ->type_name("X")
      ->group(group);
  add_fraction(compare, "--min-accuracy", thresholds.min_accuracy,
               "Exits 1 if B has a smaller share of the labels right")
      ->group(group);
  add_fraction(compare, "--max-accuracy-drop", thresholds.max_accuracy_drop,
               "Exits 1 if B's share is below A's by more")
      ->group(group);
  add_repeated(compare, "--ignore-output", job.comparison.ignored_outputs, "Leaves this output out")
      ->type_name("NAME")
      ->group(group);
  add_timing_options(compare, job);
  add_general_options(compare, job, request.presentation);
  compare.get_option("--timeout")->description("Gives an item up after this long");
  compare.footer(
      "Examples:\n"
      "  mpsrun compare model.pt2 model-mps.pt\n"
      "  mpsrun compare model.pt2 model.pt2 photos --flags-b \"--dtype float16\" --min-agreement 0.99");
}

}  // namespace mpsrun
