#include "generation/language_model.h"

#include <nlohmann/json.hpp>

#include "base/file.h"
#include "base/text.h"
#include "tasks/arguments/task.h"

namespace mpsrun {

bool generates_text(const LoadedModel& model, std::optional<Task> flag) {
  return stated_task(model, flag).task == Task::Generate;
}

LanguageModel::LanguageModel(LoadedModel& model, const std::string& tokenizer_path)
    : file_(model),
      form_(model),
      settings_(model.parse_extra_file("generation_config.json", parse_generation_settings)),
      chat_format_(model.parse_extra_file("chat_format.json",
                                          [](std::string_view text) { return std::optional(ChatFormat(text)); })),
      codec_(load_codec(model, tokenizer_path)) {
  if (chat_format_) codec_.tokenizer.reserve_tokens_of(chat_format_->markup());
}

LanguageModel::TextCodec LanguageModel::load_codec(const LoadedModel& model, const std::string& path) {
  const auto parse = [](std::string_view text) {
    const Json json = parse_tokenizer_file(text);
    Tokenizer tokenizer = Tokenizer::from_json(json);
    Detokenizer detokenizer(json, tokenizer);
    return std::optional(TextCodec{std::move(tokenizer), std::move(detokenizer)});
  };
  const std::string given = path.empty() ? "" : read_file(path, ExitCode::BadInput);
  std::optional<TextCodec> codec =
      path.empty() ? model.parse_extra_file("tokenizer.json", parse) : about(path, [&] { return parse(given); });
  if (!codec)
    throw Error(ExitCode::BadInput, model.options().name + " carries no tokenizer", "Give one with --tokenizer.");
  return std::move(*codec);
}

void LanguageModel::require_suitable(const GenerationOptions& options) const {
  if (options.system && (options.raw || !chat_format_))
    throw Error(ExitCode::BadInput, concat("--system needs a chat template, ",
                                           options.raw ? "which --raw leaves out" : "and the model has none"));
}

TokenIds LanguageModel::encode(MarkedText text, const GenerationOptions& options) const {
  if (options.special_tokens) text.typed.clear();
  TokenIds ids = codec_.tokenizer.encode_marked(text);
  form_.require_known(ids);
  return ids;
}

TokenIds LanguageModel::ids_of_text(const std::string& text, const GenerationOptions& options) const {
  if (chat_format_ && !options.raw) return ids_of_conversation({{Role::User, text}}, options);
  MarkedText marked;
  marked.add_typed(text);
  return codec_.tokenizer.with_special_tokens(encode(marked, options));
}

TokenIds LanguageModel::ids_of_conversation(Conversation conversation, const GenerationOptions& options) const {
  if (!chat_format_ || options.raw)
    throw Error(ExitCode::BadInput, concat("a conversation needs a chat template, ",
                                           options.raw ? "which --raw leaves out" : "and the model has none"));
  if (options.system && !conversation.empty() && conversation.front().role == Role::System)
    throw Error(ExitCode::BadInput, "the conversation has a system message, and --system gives another");
  if (options.system) conversation.insert(conversation.begin(), {Role::System, *options.system});
  return encode(chat_format_->render(conversation), options);
}

}  // namespace mpsrun
