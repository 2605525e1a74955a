// What those commands share: from a job to prompts and a generator, and from that to the report.
#pragma once

#include "commands/generate/commands.h"
#include "commands/generate/prompts.h"
#include "commands/quantize/prediction_cost.h"
#include "generation/generator.h"

namespace mpsrun {

// Enough for its speed, which is only set beside the device's.
inline constexpr int64_t tokens_timed_on_cpu = 8;

class GenerationSetup {
 public:
  // Throws BadInput for a flag that has no meaning here.
  GenerationSetup(const Job& job, LoadedModel& model, Context& context);

  const LanguageModel& model() const { return language_model_; }
  const GenerationRules& rules() const { return rules_; }

  // Both throw BadInput. The first puts its prompt into the report.
  Prompt prompt_of_flags() const;
  Prompt prompt_of_item(const Item& item, const GenerationOptions& options) const {
    return prompts_.of_item(item, options);
  }
  Prompt prompt_of_item_as_text(const Item& item) const { return prompts_.of_item_as_text(item); }

  // Without a recording's further windows, and with the tokens that Whisper would start from.
  Prompt first_prompt_of_flags() const;

  // For a run that is to be short unless the user says otherwise.
  GenerationRules short_rules() const;
  bool has_prompt() const { return prompts_.has_flags(); }

  // Of --quantize, on the prompt of the flags or a built-in one. The first generator does that by itself, except for a
  // batch, which adds its items.
  void report_cost();
  void add_to_cost(const Item& item);

  BackendOptions backend_options() const;
  std::unique_ptr<Generator> make_generator(const SharedDevice& device, const BackendOptions& options,
                                            const GenerationRules& rules);

  // With the job's own options, and under --optimize tune with the faster engine.
  std::unique_ptr<Generator> make_fastest_generator(const SharedDevice& device, const GenerationRules& rules);

  // An answer, or the transcript of a whole recording.
  Generated generate(Generator& generator, const GenerationRequest& request) const;

  // What the generator has found so far. It is also told if `work` throws.
  void report_on(Generator& generator, const std::function<void()>& work) const;

  // The same, for one answer, which goes into the report.
  Generated generate_reported(Generator& generator, const GenerationRequest& request) const;

 private:
  Program freeze(LoadedModel& program);
  const FrozenPrograms& frozen();

  const Job& job_;
  LoadedModel& file_;
  Context& context_;
  LanguageModel language_model_;
  PromptReader prompts_;
  GenerationRules rules_;
  std::optional<FrozenPrograms> frozen_;
  std::unique_ptr<PredictionCost> cost_of_items_;
};

// Adds the first few to those of the report.
void tell_warnings(const Item& item, const Findings& of_item, Findings& all);

// The line of a batch's item, or of a chat's turn. `file` is where its answer was saved.
ItemResult result_of(const Item& item, const Generated& generated, const std::string& file = {});

}  // namespace mpsrun
