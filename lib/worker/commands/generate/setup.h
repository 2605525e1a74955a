// What those commands share: from a job to prompts and a generator, and from that to the report.
#pragma once

#include "commands/generate/commands.h"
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

  // These throw BadInput. Without --text or -i, there is a sample. The first puts its prompt into the report.
  TokenIds prompt_of_flags() const;
  TokenIds ids_of_flags(const GenerationOptions& options) const;
  TokenIds ids_of_item(const Item& item, const GenerationOptions& options) const;

  // For a run that is to be short unless the user says otherwise.
  GenerationRules short_rules() const;
  bool has_prompt() const { return !job_.text.texts.empty() || !job_.inputs.empty(); }

  BackendOptions backend_options() const;
  std::unique_ptr<Generator> make_generator(const SharedDevice& device, const BackendOptions& options,
                                            const GenerationRules& rules);

  // What the generator has found so far. It is also told if `work` throws.
  void report_on(Generator& generator, const std::function<void()>& work) const;

  // The same, for one answer, which goes into the report.
  Generated generate_reported(Generator& generator, const GenerationRequest& request) const;

 private:
  TokenIds ids_of_file(const std::string& path, const GenerationOptions& options) const;

  const Job& job_;
  LoadedModel& file_;
  Context& context_;
  LanguageModel language_model_;
  GenerationRules rules_;
  std::optional<Program> frozen_;
};

bool is_named_like_conversation(const std::string& path);

// The line of a batch's item, or of a chat's turn.
ItemResult result_of(const Item& item, const Generated& generated);

}  // namespace mpsrun
