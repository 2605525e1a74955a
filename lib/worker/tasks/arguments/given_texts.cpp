#include "tasks/arguments/given_texts.h"

#include "base/text.h"
#include "data/tensor/schema.h"
#include "tasks/arguments/several_calls.h"

namespace mpsrun {
namespace {

std::string first_parameter_of(const c10::FunctionSchema& schema) {
  const std::vector<c10::Argument> parameters = parameters_of(schema);
  return parameters.empty() ? "" : parameters.front().name();
}

// Empty for a flag that is a VALUE alone.
std::string name_in_flag(const c10::FunctionSchema& schema, const std::string& input) {
  const size_t equals = input.find('=');
  const std::string name(trim(input.substr(0, equals)));
  return equals != std::string::npos && schema.argumentIndexWithName(name) ? name : "";
}

}  // namespace

void bind_texts(const InputContext& context, const std::vector<TextParts>& texts, const Given& shared, Given& given,
                ValueReader& reader) {
  if (texts.size() > 1 && context.task == Task::Embed)
    throw Error(ExitCode::BadInput, "the model embeds one text at a time, and would take these two for one pair",
                "Make each text an item of mpsrun batch, to get a vector for each.");
  if (context.is_photo_tower)
    throw Error(ExitCode::BadInput, "this program of the model takes photos",
                "--method text embeds texts, and --classes ranks them for a photo.");
  const TextBinder& binder = *context.text;
  const TextOptions& options = context.options.text;
  reader.add(context.about_prompts);
  if (context.task == Task::Entities || context.task == Task::Question) {
    TextWindows windows = context.task == Task::Entities ? windows_for_entities(binder, texts)
                                                         : windows_for_question(binder, texts, options.max_tokens);
    std::vector<Tokens> calls;
    std::ranges::transform(windows.all(), std::back_inserter(calls), &TextWindow::call);
    binder.bind_calls(calls, std::move(windows), shared, given, reader);
  } else if (!options.classes.empty()) {
    binder.bind_calls(pairs_for_classes(binder, texts, options), std::nullopt, shared, given, reader);
  } else {
    binder.bind(texts, shared, given, reader);
  }
}

bool is_text_file(const c10::FunctionSchema& schema, const InputContext& context, const std::string& path) {
  if (context.options.text.files_are_texts) return true;
  if (!context.text->has_tokenizer()) return false;
  if (is_named_like_prose(path)) return true;
  if (!starts_like_table(path)) return false;
  const std::string name = first_parameter_of(schema);
  throw Error(
      ExitCode::BadInput, path + " is a table or a text, and the model has a tokenizer",
      concat("--text-files takes each file as one text. In a batch, --text-column NAME makes each row a text, and "
             "--lines each line.\nIf it holds token ids, say so with -i ",
             name, "=FILE, or in a batch with --rows."));
}

Given bind_flags(const c10::FunctionSchema& schema, const InputContext& context, ValueReader& reader) {
  std::vector<std::string> inputs = context.options.inputs;
  std::vector<TextParts> texts = parts_of(context.options.text.texts);
  const auto named = [&](const std::string& name) {
    return std::ranges::find_if(inputs, [&](const std::string& input) { return name_in_flag(schema, input) == name; });
  };
  const auto first = named("");
  // No other input is likely to be left for such a file.
  const bool may_be_second =
      texts.size() == 1 && (context.task == Task::Question || context.options.text.files_are_texts);
  const bool may_be_text =
      (texts.empty() || may_be_second) && first != inputs.end() && named(first_parameter_of(schema)) == inputs.end();
  const auto file = may_be_text ? file_named_by(*first) : std::nullopt;
  if (file && !parse_tensor_spec(*first) && is_text_file(schema, context, file->string())) {
    texts.push_back(prose_in_file(file->string()));
    inputs.erase(first);
    if (const auto second = named(""); second != inputs.end() && is_named_like_prose(*second))
      throw Error(ExitCode::BadInput, concat(*second, " may be a second text, or numbers for another input"),
                  "Give a pair with --text, twice, and numbers with -i NAME=FILE.");
  }
  Given given = bind_given(schema, inputs, reader, !texts.empty());
  if (!texts.empty()) bind_texts(context, texts, Given(given.size()), given, reader);
  return given;
}

}  // namespace mpsrun
