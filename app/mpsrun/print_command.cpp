#include <CLI/CLI.hpp>

#include "commands.h"
#include "completions.h"
#include "printing.h"
#include "protocol/schema.h"

namespace mpsrun {

void add_print_command(CLI::App& app, Request& request) {
  const auto what = std::make_shared<std::string>();
  const auto perform = [&app, what](const LogSink& /*log*/) {
    if (*what == "suite-schema") print(suite_schema(run_flag_keys()));
    if (*what == "report-schema") print(report_schema());
    if (*what == "bash-completions") print(bash_completions(app));
    if (*what == "zsh-completions") print(zsh_completions(app));
    return Report();
  };
  CLI::App& command =
      add_command(app, "print", "Print a JSON Schema or shell completions", Command::Run, request, perform);
  command.add_option("WHAT", *what)
      ->check(CLI::IsMember({"suite-schema", "report-schema", "bash-completions", "zsh-completions"}))
      ->type_name("")
      ->required();
  command.footer(
      "Examples:\n"
      "  mpsrun print suite-schema > suite.schema.json\n"
      "  mpsrun print zsh-completions > ~/.zfunc/_mpsrun");
}

}  // namespace mpsrun
