#include "base/text.h"
#include "commands/batch/item_files.h"
#include "commands/generate/setup.h"
#include "protocol/answer_files.h"
#include "protocol/codec.h"

namespace mpsrun {
namespace {

constexpr int64_t first_items_checked = 3;

// Of the files under --output-dir. A text has no usual one, since the items may be .txt files themselves.
std::string ending_of_answers(const BatchOptions& options, const LanguageModel& model) {
  if (options.output_format.empty() && model.source_kind() == SourceKind::Recording) return ".txt";
  std::string ending = '.' + options.output_format;
  if (!options.output_dir.empty() && ending != ".json" && !is_named_like_answer(ending))
    throw Error(ExitCode::BadInput, "--output-dir needs a format for answers",
                "Add --output-format txt or json, or for a transcript srt or vtt.");
  return ending;
}

std::string save_answer(const Item& item, const Generated& generated, const BatchOptions& options,
                        const std::string& ending) {
  if (options.output_dir.empty()) return {};
  return save_for(item, options, ending, [&](const std::string& path) {
    if (ending == ".json") return encode_answer_as_json(generated.as_answer());
    return encode_answer(path, generated.as_answer());
  });
}

}  // namespace

// Each item has caches of its own, and its calls have the shapes that it alone decides. So no other can change its
// text.
void batch_generation(const Job& job, const SharedDevice& device, LoadedModel& model, Context& context) {
  if (!job.inputs.empty())
    throw Error(ExitCode::BadInput, "-i is not for a batch of prompts", "--system is shared by all.");
  GenerationSetup setup(job, model, context);
  const std::string ending = ending_of_answers(job.batch, setup.model());
  if (job.batch.size > 1) {
    context.report.findings.push_back(
        {FindingKind::GroupRejected, Severity::Note, "prompts are answered one at a time, whatever --batch-size says"});
  }
  const std::unique_ptr<Generator> generator = setup.make_fastest_generator(device, setup.rules());
  context.enter(Stage::Items);
  int64_t count = 0;
  bool has_differed = false;
  while (const std::optional<Item> item = context.orders().pop().value_or(Order()).item) {
    if (item->sets_columns) continue;
    ItemResult result;
    try {
      const Prompt prompt = setup.prompt_of_item(*item, job.generation);
      setup.add_to_cost(*item);
      ++count;
      const bool has_turn = count <= first_items_checked || count % job.batch.check_every == 0;
      TokenChecks checks = has_turn ? TokenChecks::FirstTokens : TokenChecks::NewShapes;
      if (has_differed) checks = TokenChecks::EveryToken;
      Generated generated;
      setup.report_on(*generator,
                      [&] { generated = setup.generate(*generator, {prompt, seed_of(*item, job.seed), checks}); });
      result = result_of(*item, generated, save_answer(*item, generated, job.batch, ending));
      tell_warnings(*item, generated.findings, context.report.findings);
    } catch (const Error& error) {
      if (error.code() == ExitCode::CannotWrite) throw;
      context.add_new(findings_of(error));
      result = failed_result(*item, error);
      result.checked = error.code() == ExitCode::Mismatch;
      has_differed = has_differed || result.checked;
      if (!generator->backend().is_loaded()) throw;
    }
    context.enter(Stage::Items);
    context.send({.answer = result});
  }
}

}  // namespace mpsrun
