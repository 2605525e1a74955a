#include "commands/diff.h"

#include "commands/generate/setup.h"

namespace mpsrun {
namespace {

Generated generate_shortly(GenerationSetup& setup, Generator& generator, const Prompt& prompt, uint64_t seed) {
  return setup.generate_reported(generator, {prompt, seed, TokenChecks::EveryToken});
}

}  // namespace

// A wrong key or value may show only in a later token, so the calls are searched in their order.
void diff_generation(const Job& job, const SharedDevice& device, LoadedModel& model, Context& context) {
  GenerationSetup setup(job, model, context);
  const Prompt prompt = setup.first_prompt_of_flags();
  BackendOptions options = setup.backend_options();
  options.recovers = false;
  options.chooses_engine = options.chooses_engine && job.repro.empty();
  const std::unique_ptr<Generator> generator = setup.make_generator(device, options, setup.short_rules());
  std::optional<Error> mismatch;
  try {
    generate_shortly(setup, *generator, prompt, job.seed);
  } catch (const Error& error) {
    if (error.code() != ExitCode::Mismatch) throw;
    mismatch = error;
  }

  context.enter(Stage::Device);
  const Backend& backend = generator->backend();
  int64_t checked = 0;
  const auto look = [&](const Rerun& rerun, std::optional<DecoderCall> call) {
    const Divergences found = find_divergences(rerun);
    context.report.operators_checked = checked += found.checked;
    std::optional<int64_t> token;
    if (call) token = std::max<int64_t>(call->end() - std::ssize(prompt.tokens), 0);
    report_first_divergence(found, {.outputs_differ = mismatch.has_value(), .token = token},
                            call ? model : *setup.model().encoder(), backend.device(), job, context);
    return false;
  };
  for (const Route route : {Route::GeneralGraph, Route::Fastest}) {
    backend.find_among(generator->suspects(), route, look);
    if (!mismatch) return;
  }
  const bool logits_differ = generator->comparison().status == Status::Mismatch;
  throw logits_differ ? every_operator_agrees() : mismatch.value_or(every_operator_agrees());
}

void check_generation(const Job& job, const SharedDevice& device, LoadedModel& model, Context& context) {
  GenerationSetup setup(job, model, context);
  const Prompt prompt = setup.first_prompt_of_flags();
  generate_shortly(setup, *setup.make_generator(device, setup.backend_options(), setup.rules().with_fixed_length(3)),
                   prompt, job.seed);
}

}  // namespace mpsrun
