#include "tasks/arguments/prompt_choice.h"

#include "base/text.h"
#include "base/wording.h"

namespace mpsrun {
namespace {

std::vector<std::string> names_of_prompts(const ModelTask& task) {
  return texts_of(task.prompts, [](const auto& entry) { return entry.first; });
}

}  // namespace

TextFraming chosen_framing(const ModelTask& task, const TextOptions& options) {
  TextFraming framing = task.framing;
  if (options.prefix && (task.task == Task::Entities || task.task == Task::Question))
    throw Error(ExitCode::BadInput, "--prefix is not for a task whose answer points into the text");
  if (options.prefix) framing.prompt = *options.prefix;
  if (options.prompt.empty()) return framing;
  if (!task.prompts.contains(options.prompt))
    throw Error(ExitCode::BadInput, concat("the model has no prompt '", excerpt(options.prompt), '\''),
                task.prompts.empty() ? R"(It carries none. --prefix "query: " puts any text before each input.)"
                                     : suggest(options.prompt, names_of_prompts(task)));
  framing.prompt = task.prompts.at(options.prompt);
  return framing;
}

Findings unchosen_prompts(const ModelTask& task, const TextOptions& options) {
  if (task.prompts.empty() || options.prefix || !options.prompt.empty()) return {};
  const std::string& usual = task.framing.prompt;
  return {{.kind = FindingKind::PromptNotChosen,
           .severity = usual.empty() ? Severity::Warning : Severity::Note,
           .message = concat("the model has the prompts ", list_some(names_of_prompts(task), 8), ", and texts get ",
                             usual.empty() ? "none" : concat("its default, '", excerpt(usual), '\'')),
           .hint = R"(--prompt NAME chooses one, and --prefix "" none.)"}};
}

}  // namespace mpsrun
