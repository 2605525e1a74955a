#include "generation/language_model.h"

#include <ATen/ops/arange.h>

#include <bit>
#include <nlohmann/json.hpp>

#include "base/file.h"
#include "base/text.h"
#include "tasks/arguments/task.h"

namespace mpsrun {
namespace {

constexpr int64_t shortest_source = 32;

// Few lengths, so that texts share plans: 32, 48, 64, 96 and so on.
int64_t padded_source_length(int64_t tokens) {
  const auto doubled = static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(tokens)));
  return std::max(shortest_source, doubled / 4 * 3 >= tokens ? doubled / 4 * 3 : doubled);
}

}  // namespace

bool generates_text(const LoadedModel& model, std::optional<Task> flag) {
  const std::optional<Task> task = stated_task(model, flag).task;
  return task == Task::Generate || (task == Task::Transcribe && is_whisper(model));
}

LanguageModel::LanguageModel(LoadedModel& model, const std::string& tokenizer_path, const Progress& progress)
    : file_(model),
      form_(model),
      settings_(model.parse_extra_file("generation_config.json", parse_generation_settings)),
      chat_format_(model.parse_extra_file("chat_format.json",
                                          [](std::string_view text) { return std::optional(ChatFormat(text)); })),
      codec_(load_codec(model, tokenizer_path)) {
  if (chat_format_) codec_.tokenizer.reserve_tokens_of(chat_format_->markup());
  if (form_.takes_source()) load_encoder(progress);
}

void LanguageModel::load_encoder(const Progress& progress) {
  if (!settings_.start_token)
    throw Error(ExitCode::BadModelFile, file_.options().name + " states no decoder_start_token_id");
  encoder_ = file_.load_program("encoder", progress);
  const std::optional<Example> sample = encoder_->source().example_shapes("encoder");
  const std::vector<at::Tensor> inputs = sample ? tensors_in(sample->arguments) : std::vector<at::Tensor>();
  source_kind_ = inputs.size() == 2 && inputs.front().scalar_type() == at::kLong ? SourceKind::Text : SourceKind::Other;
  most_source_tokens_ = std::min(stated_task(file_, std::nullopt).most_source_tokens.value_or(INT32_MAX),
                                 largest_size(*encoder_, 0, 1).value_or(INT32_MAX));
  if (!is_whisper(file_)) return;
  source_kind_ = SourceKind::Recording;
  speech_ = file_.parse_extra_file("speech.json", parse_speech_settings);
  features_ = file_.load_program("features", progress);
  settings_.sampling.first_timestamp = speech_.first_timestamp;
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

Prompt LanguageModel::prompt_of_text(const std::string& text, const GenerationOptions& options,
                                     std::optional<int64_t> most_tokens) const {
  if (chat_format_ && !options.raw) return {ids_of_conversation({{Role::User, text}}, options)};
  MarkedText marked;
  marked.add_typed(text);
  TokenIds plain = encode(marked, options);
  if (encoder_ && plain.empty()) throw Error(ExitCode::BadInput, "the text has no tokens");
  const int64_t specials = std::ssize(codec_.tokenizer.with_special_tokens({}));
  const int64_t length = std::ssize(plain) + specials;
  if (!most_tokens || length <= *most_tokens) return prompt_of_ids(codec_.tokenizer.with_special_tokens(plain));
  if (*most_tokens <= specials) throw Error(ExitCode::BadInput, "--max-tokens leaves no room for the text");
  plain.resize(*most_tokens - specials);
  Prompt prompt = prompt_of_ids(codec_.tokenizer.with_special_tokens(plain));
  prompt.findings.push_back({FindingKind::TextCut, Severity::Warning,
                             concat("the text has ", length, " tokens, and was cut to ", *most_tokens)});
  return prompt;
}

Prompt LanguageModel::prompt_of_ids(const TokenIds& ids) const {
  if (!encoder_) return {ids};
  const int64_t count = std::ssize(ids);
  if (count > most_source_tokens_)
    throw Error(ExitCode::BadInput,
                concat("the text has ", count, " tokens, and the model takes ", most_source_tokens_),
                concat("Shorten it, or have it cut with --max-tokens ", most_source_tokens_, '.'));
  const DecoderCall padded{.count = count, .length = std::min(padded_source_length(count), most_source_tokens_)};
  const at::Tensor mask = at::arange(padded.length, at::kLong).lt(count).to(at::kLong).unsqueeze(0);
  return prompt_of_source({{padded.ids(ids), mask}, ids});
}

Prompt LanguageModel::prompt_of_source(Source source) const {
  encoder_->require_accepted(source.inputs);
  return {{settings_.start_token.value_or(0)}, std::make_shared<Source>(std::move(source))};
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
