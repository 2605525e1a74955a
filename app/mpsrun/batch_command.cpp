#include <CLI/CLI.hpp>

#include "base/text.h"
#include "batch/dispatch.h"
#include "batch/result_files.h"
#include "commands.h"
#include "protocol/answer_files.h"

namespace mpsrun {
namespace {

Shard parse_shard(const std::string& text) {
  const std::vector<std::string> parts = split(text, '/');
  const Shard shard{parse_integer(parts.front()).value_or(0), parse_integer(parts.back()).value_or(0)};
  if (parts.size() != 2 || shard.number < 1 || shard.number > shard.count)
    throw CLI::ValidationError("--shard", concat('\'', text, "' is not K/N with K from 1 to N, such as 1/4"));
  return shard;
}

Report perform_batch(const Request& request, BatchRequest items, const LogSink& log) {
  const Presentation& presentation = request.presentation;
  items.lines_in_report = presentation.json;
  const bool lines_on_terminal = items.results.empty() && isatty(STDOUT_FILENO) != 0;
  items.shows_progress =
      isatty(STDERR_FILENO) != 0 && !lines_on_terminal && !presentation.quiet && !presentation.verbose;
  Job job = with_cutting(request.job, items);
  job.batch.needs_values = is_named_like_array(items.results);
  job.answer.needs_cues = is_named_like_subtitles('.' + job.batch.output_format);
  if (job.batch.needs_values && (job.batch.no_values || !job.batch.output_dir.empty()))
    throw Error(ExitCode::BadInput,
                "one array of results needs the values that --no-values and --output-dir leave out");
  if (!job.batch.needs_values && !job.batch.array_output.empty())
    throw Error(ExitCode::BadInput, "--array-output needs --results FILE.npy");
  if (items.overwrite && items.results.empty() && job.batch.output_dir.empty())
    throw Error(ExitCode::BadInput, "--overwrite needs --results or --output-dir");
  return supervise_batch(job, items, log);
}

void add_result_options(CLI::App& batch, BatchOptions& options, BatchRequest& items) {
  const std::string group = "Outputs";
  auto* results =
      batch.add_option("--results", items.results, "Writes the lines here; a .csv is a table, and a .npy one array");
  results->type_name("FILE")->group(group);
  batch.add_option("--array-output", options.array_output, "The output that such an array holds, if there are several")
      ->type_name("NAME")
      ->group(group);
  auto* resume = batch.add_flag("--resume", items.resume, "Continues those results")->needs(results)->group(group);
  batch
      .add_flag("--redo-changed", items.redo_changed,
                "Runs the items that changed again, and drops those that are gone")
      ->needs(resume)
      ->group(group);
  batch.add_flag("--overwrite", items.overwrite, "Replaces earlier results, and files in --output-dir")
      ->excludes(resume)
      ->group(group);
  auto* folder =
      batch.add_option("--output-dir", options.output_dir, "Saves each output tensor or answer there as a file");
  folder->type_name("DIR")->group(group);
  batch
      .add_option("--output-format", options.output_format,
                  "The format of those files (default: npy; for Whisper, txt; for pictures, png)")
      ->check(
          CLI::IsMember({"npy", "npz", "safetensors", "pt", "json", "csv", "png", "jpg", "wav", "txt", "srt", "vtt"}))
      ->type_name("")
      ->needs(folder)
      ->group(group);
  batch.add_flag("--no-values", options.no_values, "Leaves out the values of outputs that have top classes")
      ->group(group);
}

}  // namespace

void add_batch_command(CLI::App& app, Request& request) {
  Job& job = request.job;
  const auto items = std::make_shared<BatchRequest>();
  CLI::App& batch = add_command(app, "batch", "Run a model over many files or records", Command::Batch, request,
                                [&request, items](const LogSink& log) { return perform_batch(request, *items, log); });
  batch.add_option("MODEL", job.model, "A .pt2 or TorchScript file")->type_name("")->required();
  add_paths(batch, "SOURCE", items->sources, "Folders, files, or JSON Lines; - is standard input");

  const std::string group = "Items";
  auto* size =
      batch.add_option("--batch-size", job.batch.size, "Runs up to N items of equal shape in one call (default: 1)");
  size->type_name("N")->check(at_least(1))->group(group);
  batch.add_flag("--carry-state", job.batch.carry_state, "Keeps the model's state from one item to the next")
      ->group(group);
  batch.add_option("--chunk", job.batch.chunk, "Feeds each item in pieces of N samples, and stacks the outputs")
      ->type_name("N")
      ->check(at_least(1))
      ->group(group);
  batch.add_flag("--join-chunks", job.batch.joins_chunks, "Joins those outputs end to end, as one recording")
      ->needs("--chunk")
      ->group(group);
  batch.add_flag("--pad", job.batch.pads, "Pads texts, for a model that is not known to ignore padding")->group(group);
  add_cutting_options(batch, items->cutting);
  batch
      .add_option_function<std::string>(
          "--shard", [items](const std::string& text) { items->shard = parse_shard(text); },
          "Takes every Nth item, from the Kth")
      ->type_name("K/N")
      ->group(group);
  add_input_options(batch, job);
  add_generation_options(batch, job);
  add_speech_options(batch, job);
  batch.get_option("--text")->description("A query or a question, which makes a pair with each item's text");
  add_device_option(batch, job);
  add_engine_option(batch, job);
  add_adaptation_options(batch, job);
  add_result_options(batch, job.batch, *items);
  add_presentation_options(batch, job);
  add_comparison_options(batch, job);
  batch
      .add_option("--check-every", job.batch.check_every,
                  "After the first items, compares every Nth with the CPU (default: 200)")
      ->type_name("N")
      ->check(at_least(1))
      ->group("Comparison");
  add_general_options(batch, job, request.presentation);
  batch.get_option("--timeout")->description("Gives an item up after this long, with an error line");
  batch.footer(
      "Examples:\n"
      "  mpsrun batch resnet18.pt2 photos --labels imagenet.txt --batch-size 32 --results photos.jsonl\n"
      "  mpsrun batch sst.pt2 reviews.csv --text-column review --batch-size 32 --results scores.csv\n"
      "  mpsrun batch vad.pt recordings -i sr=16000 --sample-rate 16000 --channels 1 --chunk 512\n"
      "  echo '{\"id\": \"a\", \"inputs\": {\"x\": [[1, 2]]}}' | mpsrun batch model.pt2 -");
}

}  // namespace mpsrun
