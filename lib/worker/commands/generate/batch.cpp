#include "commands/batch/item_binder.h"
#include "commands/generate/setup.h"

namespace mpsrun {
namespace {

constexpr int64_t first_items_checked = 3;

}  // namespace

// Each item has caches of its own, and its calls have the shapes that it alone decides. So no other can change its
// text.
void batch_generation(const Job& job, const SharedDevice& device, LoadedModel& model, Context& context) {
  if (!job.inputs.empty())
    throw Error(ExitCode::BadInput, "-i is not for a batch of prompts", "--system is shared by all.");
  GenerationSetup setup(job, model, context);
  if (job.batch.size > 1) {
    context.report.findings.push_back(
        {FindingKind::GroupRejected, Severity::Note, "prompts are answered one at a time, whatever --batch-size says"});
  }
  const std::unique_ptr<Generator> generator = setup.make_generator(device, setup.backend_options(), setup.rules());
  context.enter(Stage::Items);
  int64_t count = 0;
  bool has_differed = false;
  while (const std::optional<Item> item = context.orders().pop().value_or(Order()).item) {
    if (item->sets_columns) continue;
    ItemResult result;
    try {
      const TokenIds prompt = setup.ids_of_item(*item, job.generation);
      ++count;
      const bool has_turn = count <= first_items_checked || count % job.batch.check_every == 0;
      TokenChecks checks = has_turn ? TokenChecks::FirstTokens : TokenChecks::NewShapes;
      if (has_differed) checks = TokenChecks::EveryToken;
      setup.report_on(*generator, [&] {
        result = result_of(*item, generator->generate({prompt, seed_of(*item, job.seed), checks}));
      });
    } catch (const Error& error) {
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
