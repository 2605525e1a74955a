#include "input_inference/model_tokenizer.h"

#include "base/file.h"
#include "base/text.h"

namespace mpsrun {
namespace {

constexpr const char* carried_name = "tokenizer.json";

std::function<Tokenizer()> loader_of(const LoadedModel& model, const std::string& path) {
  if (!path.empty()) {
    const std::string text = read_file(path, ExitCode::BadInput);
    return [tokenizer = about(path, [&] { return Tokenizer(text); })] { return tokenizer; };
  }
  const auto& files = model.file().facts().extra_files;
  if (!files.contains(carried_name)) return nullptr;
  return [&files, subject = concat(carried_name, " in ", model.options().name)] {
    return about(subject, [&] { return Tokenizer(files.at(carried_name)); });
  };
}

TokenRange accepted_tokens(const LoadedModel& model) {
  Inspection inspection;
  model.source().describe(inspection);
  const std::vector<AcceptedInput> inputs = inspection.accepts.value_or(std::vector<AcceptedInput>());
  auto ids = std::ranges::find(inputs, "input_ids", &AcceptedInput::name);
  if (ids == inputs.end()) ids = inputs.begin();
  if (ids == inputs.end() || ids->sizes.empty()) return {};
  return {ids->sizes.back().min.value_or(0), ids->sizes.back().max};
}

}  // namespace

std::shared_ptr<const TextBinder> text_binder_for(const LoadedModel& model, const TensorHints& hints,
                                                  const TextOptions& options, const std::string& prompt) {
  return std::make_shared<TextBinder>(loader_of(model, options.tokenizer), model.schema(), hints,
                                      accepted_tokens(model), options.max_tokens, prompt);
}

}  // namespace mpsrun
