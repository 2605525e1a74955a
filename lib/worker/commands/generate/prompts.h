// From the flags, or from an item of a batch, to what a model writes from: a text, a conversation, a photo or a
// recording.
#pragma once

#include "commands/batch/item_binder.h"
#include "generation/language_model.h"

namespace mpsrun {

// Its members throw BadInput.
class PromptReader {
 public:
  PromptReader(const LanguageModel& model, const Job& job) : model_(model), job_(job) {}

  bool has_flags() const { return !job_.text.texts.empty() || !job_.inputs.empty(); }

  // Without --text or -i, there is a sample. `inputs` gets what the report says of it.
  Prompt of_flags(const GenerationOptions& options, std::vector<ValueInfo>& inputs) const;
  Prompt of_item(const Item& item, const GenerationOptions& options) const;

  // For predicting its own tokens. A text is taken as it is, since a template's markup would count for the perplexity.
  Prompt of_item_as_text(const Item& item) const;

 private:
  Prompt of_text(const std::string& text, const GenerationOptions& options) const;
  Prompt of_conversation(const Json& messages, const GenerationOptions& options) const;
  Prompt of_text_file(const std::string& path, const GenerationOptions& options) const;
  Prompt of_text_item(const Item& item, const GenerationOptions& options) const;
  Prompt of_recording(const std::string& path) const;
  Prompt of_arguments(const Arguments& arguments) const;

  const LanguageModel& model_;
  const Job& job_;
  mutable std::optional<ItemBinder> binder_;  // For the encoder's parameters.
};

bool is_named_like_conversation(const std::string& path);

}  // namespace mpsrun
