#include "tasks/arguments/model_tokenizer.h"

#include "base/file.h"
#include "base/text.h"
#include "tasks/arguments/sample_padding.h"
#include "tasks/arguments/sequence_first.h"
#include "tasks/arguments/task.h"
#include "tasks/arguments/token_uses.h"

namespace mpsrun {
namespace {

constexpr const char* carried_name = "tokenizer.json";

std::function<Tokenizer()> loader_of(const LoadedModel& model, const std::string& path) {
  if (is_photo_tower(model)) return nullptr;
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

TokenRules token_rules(LoadedModel& model, const TensorHints& hints) {
  Inspection inspection;
  model.source().describe(inspection);
  const std::vector<AcceptedInput> inputs = inspection.accepts.value_or(std::vector<AcceptedInput>());
  const auto role_of = [&](const AcceptedInput& input) {
    return hints.contains(input.name) ? hints.at(input.name).role : std::nullopt;
  };
  auto ids = std::ranges::find(inputs, std::optional(TextRole::Ids), role_of);
  if (ids == inputs.end()) ids = std::ranges::find(inputs, std::optional<TextRole>(), role_of);
  if (ids == inputs.end() || ids->sizes.empty()) return {};
  TokenRules rules{ids->sizes.back().min.value_or(0), ids->sizes.back().max};
  rules.is_from_export = model.is_from_export();
  if (rules.least == 0) return rules;
  rules.sample = padding_of_sample(model, ids->name, hints);
  rules.reads_from_end = reads_from_end(model.graph(), rules.least);
  return rules;
}

}  // namespace

std::shared_ptr<const TextBinder> text_binder_for(LoadedModel& model, const TensorHints& hints,
                                                  const TextOptions& options, const TextFraming& framing) {
  const std::function<Tokenizer()> load = loader_of(model, options.tokenizer);
  const TokenRules rules = load ? token_rules(model, hints) : TokenRules();
  const auto binder_with = [&](const std::function<Tokenizer()>& loader) {
    return std::make_shared<TextBinder>(loader, model.schema(), hints, rules, options, framing);
  };
  std::shared_ptr<const TextBinder> binder = binder_with(load);
  const std::optional<Error> objection = load ? objection_to_rows(model, hints, *binder) : std::nullopt;
  if (!objection) return binder;
  // Only a text is refused, and that is when the tokenizer is loaded.
  return binder_with([error = *objection]() -> Tokenizer { throw Error(error); });
}

}  // namespace mpsrun
