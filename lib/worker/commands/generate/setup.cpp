#include "commands/generate/setup.h"

#include "base/escaping.h"
#include "base/text.h"
#include "base/wording.h"
#include "commands/first_steps.h"
#include "commands/generate/engine_choice.h"
#include "commands/quantize/output_cost.h"
#include "commands/quantize/samples.h"
#include "commands/quantize/savings.h"
#include "commands/race.h"
#include "generation/whisper/transcription.h"
#include "protocol/codec.h"

namespace mpsrun {
namespace {

constexpr int64_t tokens_of_short_run = 32;

void refuse_other_flags(const Job& job, SourceKind source) {
  const BatchOptions& batch = job.batch;
  const TextOptions& text = job.text;
  for (const auto& [flag, is_given, hint] : std::vector<std::tuple<const char*, bool, const char*>>{
           {"--max-tokens", text.max_tokens && source != SourceKind::Text,
            "A prompt is never cut. --max-new-tokens limits the answer."},
           {"--classes", !text.classes.empty(), ""},
           {"--prompt", !text.prompt.empty(), "--text gives the prompt."},
           {"--text beside sources", text.is_shared, "--prefix goes before each item's text."},
           {"--top", job.top.has_value(), "--top-k limits the tokens that are sampled."},
           {"--labels", !job.labels.empty(), ""},
           {"--threshold", job.answer.threshold.has_value(), ""},
           {"--ignore-output", !job.comparison.ignored_outputs.empty(), "--once leaves the check out."},
           {"--text-input", !text.roles.empty(), ""},
           {"--pad-side", !text.pad_side.empty(), ""},
           {"--pad-id", text.pad_id.has_value(), ""},
           {"--carry-state", batch.carry_state, R"(A record's "messages" hold a conversation.)"},
           {"--chunk", batch.chunk.has_value(), ""},
           {"--results FILE.npy", batch.needs_values, "--results takes the answers, as JSON Lines or CSV."},
           {"--batch-sizes", !job.bench.batch_sizes.empty(), "--prompt-lengths varies the prompt."},
           {"--trace", !job.bench.trace.empty(), ""}}) {
    if (is_given) throw Error(ExitCode::BadInput, concat(flag, " is not for a model that generates text"), hint);
  }
  require_known_outputs(job.comparison, {{"logits", {}}});
}

void refuse_flags_of_others(const Job& job, const LanguageModel& model) {
  const GenerationOptions& options = job.generation;
  const bool has_text = !job.text.texts.empty() || job.text.prefix;
  if (model.source_kind() == SourceKind::Other && has_text)
    throw Error(ExitCode::BadInput, "the model takes no text", "-i names what it writes from, such as a photo.");
  if (model.source_kind() != SourceKind::Recording) {
    if (options.language || options.translates)
      throw Error(ExitCode::BadInput, concat(options.translates ? "--translate" : "--language", " is for Whisper"));
    return;
  }
  const std::string preprocessing = job.preprocessing.empty() ? "" : "--" + job.preprocessing.begin()->first;
  for (const auto& [flag, is_given] :
       std::vector<std::pair<std::string, bool>>{{"--text", !job.text.texts.empty()},
                                                 {"--prefix", job.text.prefix.has_value()},
                                                 {"--stop", !options.stops.empty()},
                                                 {preprocessing, !preprocessing.empty()}}) {
    if (is_given)
      throw Error(ExitCode::BadInput, flag + " is not for Whisper", "It takes a recording as it is, from -i.");
  }
  model.speech().prompt_for(options.language, options.translates);
}

}  // namespace

GenerationSetup::GenerationSetup(const Job& job, LoadedModel& model, Context& context)
    : job_(job),
      file_(model),
      context_(context),
      language_model_(model, job.text.tokenizer, context),
      prompts_(language_model_, job) {
  context.enter(Stage::Inputs);
  refuse_other_flags(job, language_model_.source_kind());
  refuse_flags_of_others(job, language_model_);
  language_model_.require_suitable(job.generation);
  rules_ = rules_from(language_model_, job.generation, context.report.findings);
  if (const LoadedModel* encoder = language_model_.encoder()) add_quantized_weights(*encoder, job, context);
}

Prompt GenerationSetup::prompt_of_flags() const {
  std::vector<ValueInfo> inputs;
  Prompt prompt = prompts_.of_flags(job_.generation, inputs);
  context_.report.inputs = inputs;
  require_room(prompt.tokens, language_model_.form());
  return prompt;
}

Prompt GenerationSetup::first_prompt_of_flags() const {
  Prompt prompt = prompt_of_flags();
  if (!std::exchange(prompt.recording, nullptr)) return prompt;
  const GenerationOptions& options = job_.generation;
  for (const auto token : language_model_.speech().prompt_for(options.language.value_or("en"), options.translates)) {
    if (token) prompt.tokens.push_back(*token);
  }
  return prompt;
}

GenerationRules GenerationSetup::short_rules() const {
  GenerationRules rules = rules_;
  rules.max_new_tokens =
      job_.generation.max_new_tokens.value_or(std::min(tokens_of_short_run, rules.max_new_tokens.value_or(INT32_MAX)));
  return rules;
}

BackendOptions GenerationSetup::backend_options() const {
  return {.session = session_options(job_),
          .chooses_engine = job_.engine.empty(),
          .announce = [&context = context_](const Device& device) { context.report.engine = device.engine(); }};
}

// Also under --optimize off: unfrozen, each weight could be a cache, and be written to.
Program GenerationSetup::freeze(LoadedModel& program) {
  const FrozenModel frozen = freeze_model(program, std::nullopt, cpu_device(), Optimization::Auto, context_);
  context_.add_new(frozen.findings);
  if (std::optional<Timings>& timings = context_.report.timings)
    timings->optimize_ms = timings->optimize_ms.value_or(0) + frozen.freeze_ms;
  return frozen.program;
}

const FrozenPrograms& GenerationSetup::frozen() {
  if (frozen_) return *frozen_;
  LoadedModel* encoder = language_model_.encoder();
  return frozen_.emplace(
      FrozenPrograms{freeze(file_), encoder != nullptr ? std::optional(freeze(*encoder)) : std::nullopt});
}

void GenerationSetup::report_cost() {
  if (!has_cost_to_report(context_)) return;
  PredictionCost cost(file_, frozen(), job_, context_);
  context_.enter(Stage::Cpu);
  const SourceKind source = language_model_.source_kind();
  if (has_prompt() || source == SourceKind::Other) {
    cost.add(prompts_.of_item_as_text({.id = "", .is_whole_call = true}),
             has_prompt() ? "" : "the file's one sample, which may be noise");
    return;
  }
  const TemporaryFolder folder;
  const bool hears = source == SourceKind::Recording;
  try {
    cost.add(prompts_.of_item(hears ? sample_recording(folder) : sample_prose(), {.raw = true}),
             hears ? "1 built-in recording" : "1 built-in text");
  } catch (const Error& error) {
    context_.add({unknown_cost(error)});
  }
}

void GenerationSetup::add_to_cost(const Item& item) {
  if (!has_cost_to_report(context_)) return;
  if (!cost_of_items_) cost_of_items_ = std::make_unique<PredictionCost>(file_, frozen(), job_, context_);
  if (!cost_of_items_->has_enough()) cost_of_items_->add(prompts_.of_item_as_text(item));
}

std::unique_ptr<Generator> GenerationSetup::make_generator(const SharedDevice& device, const BackendOptions& options,
                                                           const GenerationRules& rules) {
  if (!frozen_ && job_.command != Command::Batch && !job_.reference_only) report_cost();
  const FrozenPrograms& programs = frozen();
  const double start_ms = now_milliseconds();
  auto generator = std::make_unique<Generator>(language_model_, programs, device, options, rules, context_);
  std::optional<Timings>& timings = context_.report.timings;
  if (timings && !timings->move_ms && device->is_timed()) timings->move_ms = now_milliseconds() - start_ms;
  return generator;
}

std::unique_ptr<Generator> GenerationSetup::make_fastest_generator(const SharedDevice& device,
                                                                   const GenerationRules& rules) {
  BackendOptions options = backend_options();
  if (races_engines(job_, *device) && device->needs_placement()) {
    const auto inputs = context_.report.inputs;
    const Prompt prompt = first_prompt_of_flags();
    context_.report.inputs = inputs;
    options.chooses_engine = !is_libtorch_faster(*this, device, prompt, context_);
  }
  return make_generator(device, options, rules);
}

Generated GenerationSetup::generate(Generator& generator, const GenerationRequest& request) const {
  return request.prompt.recording ? transcribe(generator, request, job_.generation) : generator.generate(request);
}

void GenerationSetup::report_on(Generator& generator, const std::function<void()>& work) const {
  const auto tell = [&] {
    context_.add_new(generator.take_findings());
    context_.report.repair_flags = generator.backend().repair_flags();
  };
  try {
    work();
  } catch (const Error&) {
    tell();
    throw;
  }
  tell();
}

Generated GenerationSetup::generate_reported(Generator& generator, const GenerationRequest& request) const {
  Report& report = context_.report;
  const TokenIds& ids = request.prompt.text_ids();
  report.generation = {.prompt_tokens = std::ssize(ids)};
  if (!ids.empty()) report.generation->prompt_ids = ids;
  if (request.prompt.recording) report.generation->recording_seconds = request.prompt.recording->recording().seconds();
  Generated generated;
  try {
    report_on(generator, [&] { generated = generate(generator, request); });
  } catch (const Error&) {
    if (generator.comparison().status == Status::Mismatch) report.comparison = generator.comparison();
    throw;
  }
  report.comparison = generator.comparison();
  report.answer = generated.as_answer();
  context_.add(generated.findings);
  if (!ids.empty()) generated.about.prompt_ids = ids;
  report.generation = generated.about;
  PlanInfo& plan = report.optimization.emplace(generator.backend().decoder().plan_info());
  plan.seconds = generated.about.compile_ms.value_or(0) / 1000;
  return generated;
}

void tell_warnings(const Item& item, const Findings& of_item, Findings& all) {
  constexpr size_t most_findings = 20;
  for (Finding finding : of_item) {
    finding.message = concat("item ", excerpt(item.id), ": ", finding.message);
    if (finding.severity == Severity::Warning && all.size() < most_findings) all.push_back(finding);
  }
}

ItemResult result_of(const Item& item, const Generated& generated, const std::string& file) {
  std::string line = concat(R"({"id":)", item.id, R"(,"answer":)", to_json_line(generated.as_answer()),
                            R"(,"generation":)", to_json_line(generated.about));
  if (!file.empty()) line += R"(,"file":)" + json_string(file);
  if (!generated.findings.empty()) line += R"(,"findings":)" + to_json_line(generated.findings);
  return {.index = item.index, .line = line + '}', .checked = generated.about.checked_tokens > 0};
}

}  // namespace mpsrun
