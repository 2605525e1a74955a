#include "completions.h"

#include <CLI/CLI.hpp>
#include <regex>

#include "base/escaping.h"
#include "base/text.h"

namespace mpsrun {
namespace {

using Words = std::vector<std::string>;

Words names_of(const CLI::Option& option) {
  Words names;
  for (const std::string& name : option.get_snames()) names.push_back('-' + name);
  for (const std::string& name : option.get_lnames()) names.push_back("--" + name);
  return names;
}

// Between spaces; empty where a flag takes any value.
std::string choices_of(const CLI::Option& option) {
  const std::string form = option.get_type_name();
  if (form.starts_with("DEVICE")) return "auto mps cuda cpu mps-emulated";
  std::smatch match;
  const bool listed = std::regex_search(form, match, std::regex(R"(^:?\{?([a-z0-9]+([|,][a-z0-9]+)+))"));
  return listed ? std::regex_replace(match.str(1), std::regex("[|,]"), " ") : "";
}

std::string zsh_text(const std::string& text) { return std::regex_replace(text, std::regex(R"([\[\]:])"), R"(\$&)"); }

std::string zsh_arguments(const CLI::App& command) {
  std::string text = "_arguments";
  for (const CLI::Option* option : command.get_options()) {
    const std::string choices = choices_of(*option);
    const std::string value = choices.empty() ? ":value:_files" : concat(":value:(", choices, ')');
    for (const std::string& name : names_of(*option))
      text += " \\\n      " + shell_quote(concat('*', name, '[', zsh_text(option->get_description()), ']',
                                                 option->get_expected_max() > 0 ? value : ""));
  }
  return text + " '*:file:_files'";
}

}  // namespace

std::string bash_completions(const CLI::App& app) {
  Words commands;
  std::string cases;
  std::string default_cases;
  for (const CLI::App* command : app.get_subcommands({})) {
    commands.push_back(command->get_name());
    const bool is_default = commands.back() == "run";
    const std::string pattern = is_default ? "*" : commands.back();
    std::string& target = is_default ? default_cases : cases;
    Words flags;
    for (const CLI::Option* option : command->get_options()) {
      for (const std::string& name : names_of(*option)) {
        flags.push_back(name);
        if (!choices_of(*option).empty())
          target += concat("  ", pattern, ':', name, ":*) words='", choices_of(*option), "' ;;\n");
      }
    }
    target += concat("  ", pattern, ":*:-*) words='", join(flags, " "), "' ;;\n");
  }
  return concat(
      "_mpsrun() {\n  local word=${COMP_WORDS[COMP_CWORD]} words=\n  case \"${COMP_WORDS[1]}:${COMP_WORDS[COMP_CWORD - "
      "1]}:$word\" in\n",
      cases, default_cases, "  esac\n  if [ \"$COMP_CWORD\" = 1 ]; then words=\"", join(commands, " "),
      " $words\"; fi\n",
      "  COMPREPLY=($(compgen -W \"$words\" -- \"$word\"))\n}\ncomplete -o default -F _mpsrun mpsrun\n");
}

std::string zsh_completions(const CLI::App& app) {
  std::string commands;
  std::string cases;
  for (const CLI::App* command : app.get_subcommands({})) {
    commands += "\n    " + shell_quote(concat(command->get_name(), ':', command->get_description()));
    cases += concat("  ", command->get_name(), ") ", zsh_arguments(*command), " ;;\n");
  }
  return concat("#compdef mpsrun\n\nlocal -a commands\ncommands=(", commands,
                ")\nif ((CURRENT == 2)); then\n  _describe command commands\n  _files\n  return\nfi\n",
                "local command=run\nif ((${commands[(I)${(b)words[2]}:*]})); then\n  command=$words[2]\n  shift "
                "words\n  ((CURRENT--))\nfi\ncase $command in\n",
                cases, "esac\n");
}

}  // namespace mpsrun
