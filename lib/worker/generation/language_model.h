// A model's file with all that generating text needs of it.
#pragma once

#include "data/text/chat_format.h"
#include "data/text/detokenizer.h"
#include "data/text/generation_settings.h"
#include "generation/decoder_form.h"
#include "protocol/options.h"

namespace mpsrun {

bool generates_text(const LoadedModel& model, std::optional<Task> flag);

class LanguageModel {
 public:
  // An empty `tokenizer_path` stands for the file's own. Throws BadModelFile, or BadInput for that path.
  LanguageModel(LoadedModel& model, const std::string& tokenizer_path);

  const LoadedModel& file() const { return file_; }
  const DecoderForm& form() const { return form_; }
  const GenerationSettings& settings() const { return settings_; }
  const Detokenizer& detokenizer() const { return codec_.detokenizer; }
  bool has_chat_format() const { return chat_format_.has_value(); }

  // A text is a user's turn if there is a chat format and the options do not say `raw`. Both throw BadInput.
  TokenIds ids_of_text(const std::string& text, const GenerationOptions& options) const;
  TokenIds ids_of_conversation(Conversation conversation, const GenerationOptions& options) const;

  // Throws BadInput unless these options can apply to a text.
  void require_suitable(const GenerationOptions& options) const;

 private:
  struct TextCodec {
    Tokenizer tokenizer;
    Detokenizer detokenizer;
  };

  static TextCodec load_codec(const LoadedModel& model, const std::string& path);
  TokenIds encode(MarkedText text, const GenerationOptions& options) const;

  const LoadedModel& file_;
  DecoderForm form_;
  GenerationSettings settings_;
  std::optional<ChatFormat> chat_format_;
  TextCodec codec_;
};

}  // namespace mpsrun
