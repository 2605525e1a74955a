#include "commands/generate/prompts.h"

#include <nlohmann/json.hpp>

#include "base/file.h"
#include "base/text.h"
#include "base/wording.h"
#include "commands/options.h"
#include "data/formats/json_file.h"
#include "generation/whisper/spectrogram.h"

namespace mpsrun {
namespace {

constexpr const char* sample_prompt = "Once upon a time";

std::string recording_of(const Item& item) {
  if (!item.path.empty() && !item.row && item.record.empty() && item.texts.empty()) return item.path;
  const Json inputs = item.record.empty() ? Json() : parse_json(item.record);
  if (inputs.size() != 1 || !inputs.front().is_string() || !item.texts.empty())
    throw Error(ExitCode::BadInput, "the model takes one recording",
                R"(A record names it: {"inputs": {"audio": "talk.wav"}})");
  return expand_home(inputs.front().get<std::string>()).string();
}

ValueInfo describe(const Prompt& prompt, const std::string& source) {
  ValueInfo info{.name = "prompt", .shape = {{1, std::ssize(prompt.text_ids())}}, .dtype = "int64"};
  if (prompt.recording) {
    const Recording& recording = prompt.recording->recording();
    info = {.name = "samples", .shape = {{1, recording.length()}}, .dtype = "float32"};
    info.detail = recording.steps();
    info.sample_rate = recording.rate();
  }
  info.source = source;
  return info;
}

}  // namespace

bool is_named_like_conversation(const std::string& path) {
  return lowercase(path).ends_with(".json") || is_named_json_lines(path);
}

Prompt PromptReader::of_text(const std::string& text, const GenerationOptions& options) const {
  return model_.prompt_of_text(job_.text.prefix.value_or("") + text, options, job_.text.max_tokens);
}

Prompt PromptReader::of_conversation(const Json& messages, const GenerationOptions& options) const {
  if (job_.text.prefix) throw Error(ExitCode::BadInput, "--prefix is for a text, and not for a conversation");
  return {model_.ids_of_conversation(read_conversation(messages), options)};
}

Prompt PromptReader::of_text_file(const std::string& path, const GenerationOptions& options) const {
  if (job_.text.files_are_texts || !is_named_like_conversation(path)) {
    const std::string text = whole_text(prose_in_file(path));
    return about(path, [&] { return of_text(text, options); });
  }
  const std::string text = read_file(path, ExitCode::BadInput);
  return about(path, [&] {
    Json json = parse_json_file(text, path);
    if (json.is_array() && json.size() == 1 && json.front().contains("messages")) json = Json(json.front());
    return of_conversation(json.contains("messages") ? json.at("messages") : json, options);
  });
}

Prompt PromptReader::of_recording(const std::string& path) const {
  const DataFile file(path);
  return about(path, [&] {
    if (file.content() != Content::Audio) throw Error(ExitCode::BadInput, "it is no recording");
    Recording recording(file.sound(), preprocessing_of(model_.file(), {}).audio.sample_rate);
    const auto spectrogram = std::make_shared<Spectrogram>(model_, std::move(recording));
    Prompt prompt = model_.prompt_of_source({{spectrogram->window_at(0).features}});
    prompt.recording = spectrogram;
    return prompt;
  });
}

Prompt PromptReader::of_arguments(const Arguments& arguments) const {
  Prompt prompt = model_.prompt_of_source({arguments.values});
  prompt.findings = arguments.findings;
  return prompt;
}

Prompt PromptReader::of_flags(const GenerationOptions& options, std::vector<ValueInfo>& inputs) const {
  const SourceKind kind = model_.source_kind();
  if (kind == SourceKind::Other || (kind == SourceKind::Recording && !has_flags())) {
    const Arguments arguments = candidate_arguments(*model_.encoder(), input_options(job_)).front();
    inputs = arguments.info;
    return of_arguments(arguments);
  }
  const bool hears = kind == SourceKind::Recording;
  if (job_.text.texts.size() + job_.inputs.size() > 1)
    throw Error(
        ExitCode::BadInput,
        hears ? "the model takes one recording" : "the model takes one prompt, from --text or from -i FILE",
        concat("mpsrun batch takes many.", model_.has_chat_format() ? " --system gives a system message." : ""));
  if (job_.inputs.empty()) {
    Prompt prompt = of_text(has_flags() ? job_.text.texts.front() : sample_prompt, options);
    inputs = {describe(prompt, has_flags() ? "text" : "sample")};
    if (!has_flags()) inputs.front().detail = sample_prompt;
    return prompt;
  }
  const std::string path = expand_home(job_.inputs.front()).string();
  std::error_code absent;
  if (!std::filesystem::exists(path, absent))
    throw Error(ExitCode::BadInput, concat("there is no file ", excerpt(path)),
                hears ? "" : "-i names a text, or a conversation as .json. --text takes the prompt itself.");
  Prompt prompt = hears ? of_recording(path) : of_text_file(path, options);
  inputs = {describe(prompt, job_.inputs.front())};
  return prompt;
}

Prompt PromptReader::of_text_item(const Item& item, const GenerationOptions& options) const {
  if (!item.messages.empty()) return of_conversation(parse_json(item.messages), options);
  if (item.row || !item.record.empty() || item.texts.size() + item.text_files.size() > 1)
    throw Error(ExitCode::BadInput, "the model takes one text, or a conversation",
                R"(A record has "text" or "messages". For a table, --text-column names the prompt.)");
  if (!item.texts.empty()) return of_text(item.texts.front(), options);
  if (!item.text_files.empty()) return of_text(whole_text(parts_of_file(item.text_files.front())), options);
  return of_text_file(item.path, options);
}

Prompt PromptReader::of_item(const Item& item, const GenerationOptions& options) const {
  if (item.defect) throw Error(ExitCode::BadInput, *item.defect);
  std::vector<ValueInfo> unused;
  if (item.is_whole_call) return of_flags(options, unused);
  if (!item.request_keys.empty())
    throw Error(ExitCode::BadInput, concat("it has the key '", item.request_keys.front(), "', which would be ignored"),
                R"(A record has "text" or "messages". Flags give the settings of all items.)");
  if (model_.source_kind() == SourceKind::Recording) return of_recording(recording_of(item));
  if (model_.source_kind() != SourceKind::Other) return of_text_item(item, options);
  if (!binder_) binder_.emplace(*model_.encoder(), job_, cpu_device());
  const BoundItem bound = binder_->bind(item);
  if (bound.error) throw Error(*bound.error);
  return of_arguments(bound.arguments);
}

Prompt PromptReader::of_item_as_text(const Item& item) const {
  GenerationOptions options = job_.generation;
  const std::string path = item.is_whole_call && !job_.inputs.empty() ? job_.inputs.front() : item.path;
  options.raw = item.messages.empty() && (job_.text.files_are_texts || !is_named_like_conversation(path));
  if (options.raw) options.system.reset();
  return of_item(item, options);
}

}  // namespace mpsrun
