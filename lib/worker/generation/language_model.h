// A model's file with all that generating text needs of it.
#pragma once

#include "data/text/chat_format.h"
#include "data/text/detokenizer.h"
#include "data/text/generation_settings.h"
#include "data/text/speech_settings.h"
#include "generation/decoder_form.h"
#include "generation/prompt.h"
#include "protocol/options.h"

namespace mpsrun {

bool generates_text(const LoadedModel& model, std::optional<Task> flag);

enum class SourceKind : uint8_t { None, Text, Recording, Other };

class LanguageModel {
 public:
  // An empty `tokenizer_path` stands for the file's own. Throws BadModelFile, or BadInput for that path.
  LanguageModel(LoadedModel& model, const std::string& tokenizer_path, const Progress& progress);

  const LoadedModel& file() const { return file_; }
  const DecoderForm& form() const { return form_; }
  const GenerationSettings& settings() const { return settings_; }
  const Detokenizer& detokenizer() const { return codec_.detokenizer; }
  bool has_chat_format() const { return chat_format_.has_value(); }

  SourceKind source_kind() const { return source_kind_; }
  LoadedModel* encoder() const { return encoder_.get(); }  // Null if it has no source.
  int64_t most_source_tokens() const { return most_source_tokens_; }

  // Only for a source that is a recording.
  const SpeechSettings& speech() const { return speech_; }
  LoadedModel& features() const { return *features_; }

  // A text is a user's turn if there is a chat format and the options do not say `raw`. Only a source is ever cut, and
  // only to `most_tokens`. Both throw BadInput.
  Prompt prompt_of_text(const std::string& text, const GenerationOptions& options,
                        std::optional<int64_t> most_tokens) const;
  TokenIds ids_of_conversation(Conversation conversation, const GenerationOptions& options) const;

  Prompt prompt_of_ids(const TokenIds& ids) const;
  Prompt prompt_of_source(Source source) const;

  // Throws BadInput unless these options can apply to a text.
  void require_suitable(const GenerationOptions& options) const;

 private:
  struct TextCodec {
    Tokenizer tokenizer;
    Detokenizer detokenizer;
  };

  static TextCodec load_codec(const LoadedModel& model, const std::string& path);
  void load_encoder(const Progress& progress);
  TokenIds encode(MarkedText text, const GenerationOptions& options) const;

  const LoadedModel& file_;
  DecoderForm form_;
  GenerationSettings settings_;
  std::optional<ChatFormat> chat_format_;
  TextCodec codec_;
  SourceKind source_kind_ = SourceKind::None;
  std::unique_ptr<LoadedModel> encoder_;
  int64_t most_source_tokens_ = 0;
  SpeechSettings speech_;
  std::unique_ptr<LoadedModel> features_;
};

}  // namespace mpsrun
