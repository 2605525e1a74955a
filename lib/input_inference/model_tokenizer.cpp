#include "input_inference/model_tokenizer.h"

#include "base/file.h"
#include "base/text.h"
#include "input_inference/text_roles.h"
#include "input_inference/token_uses.h"
#include "tensor/schema.h"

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

// By the sample's mask, if its texts start with padding or end with it, and not both.
std::optional<bool> sample_is_left_padded(LoadedModel& model, const TensorHints& hints) {
  for (const auto& [name, hint] : hints) {
    const auto sample = hint.role && is_mask(*hint.role) ? sample_rows(model, name) : std::nullopt;
    if (!sample) continue;
    const at::Tensor is_token = hint.role == TextRole::Mask ? sample->ne(0) : sample->eq(0);
    const bool is_left = !is_token.select(1, 0).all().item<bool>();
    const bool is_right = !is_token.select(1, -1).all().item<bool>();
    if (is_left != is_right) return is_left;
  }
  return std::nullopt;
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
  if (rules.least == 0) return rules;
  rules.sample_is_left_padded = sample_is_left_padded(model, hints);
  rules.reads_from_end = reads_from_end(model.graph());
  return rules;
}

// A text is given as a row, of which a sequence-first model would take each token for a text.
std::optional<Error> objection_to_rows(LoadedModel& model, const TensorHints& hints) {
  const std::vector<c10::Argument> parameters = parameters_of(model.schema());
  const auto with_role = [&](std::optional<TextRole> role) {
    return std::ranges::find_if(parameters, [&](const c10::Argument& parameter) {
      return hints.contains(parameter.name()) && hints.at(parameter.name()).role == role;
    });
  };
  auto ids = with_role(TextRole::Ids);
  if (ids == parameters.end()) ids = with_role(std::nullopt);
  if (ids == parameters.end()) return std::nullopt;
  const std::vector<int64_t>& shape = hints.at(ids->name()).traced_shape;
  if (shape.size() == 1) return std::nullopt;
  const bool is_column = shape.size() == 2 && shape[0] > 1 && shape[1] == 1;
  const auto position = static_cast<size_t>(ids - parameters.begin());
  if (!is_column && !is_read_sequence_first(position, model.graph(), model.module())) return std::nullopt;
  return Error(
      ExitCode::BadInput,
      concat("the model takes ", ids->name(), " sequence-first, as ",
             is_column ? concat("its example of ", shape[0], "x1") : std::string("a layer without batch_first"),
             " shows, and mpsrun gives a text as a row"),
      concat("Save it in a wrapper that takes a row and transposes it, or give a column of token ids with -i ",
             ids->name(), "=FILE."));
}

}  // namespace

std::shared_ptr<const TextBinder> text_binder_for(LoadedModel& model, const TensorHints& hints,
                                                  const TextOptions& options, const std::string& prompt) {
  std::function<Tokenizer()> load = loader_of(model, options.tokenizer);
  const TokenRules rules = load ? token_rules(model, hints) : TokenRules();
  // Only a text is refused, and that is when the tokenizer is loaded.
  if (const auto objection = load ? objection_to_rows(model, hints) : std::nullopt)
    load = [error = *objection]() -> Tokenizer { throw Error(error); };
  return std::make_shared<TextBinder>(std::move(load), model.schema(), hints, rules, options, prompt);
}

}  // namespace mpsrun
