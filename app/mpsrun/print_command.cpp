#include <CLI/CLI.hpp>
#include <iostream>

#include "commands.h"
#include "completions.h"
#include "protocol/schema.h"

namespace mpsrun {

void add_print_command(CLI::App& app, Request& request) {
  const auto what = std::make_shared<std::string>();
  const auto perform = [&app, what](const LogSink& /*log*/) {
    if (*what == "suite-schema") std::cout << suite_schema(run_flag_keys());
    if (*what == "report-schema") std::cout << report_schema();
    if (*what == "bash-completions") std::cout << bash_completions(app);
    if (*what == "zsh-completions") std::cout << zsh_completions(app);
    return Report();
  };
  CLI::App& print =
      add_command(app, "print", "Print a JSON Schema or shell completions", Command::Run, request, perform);
  print.add_option("WHAT", *what)
      ->check(CLI::IsMember({"suite-schema", "report-schema", "bash-completions", "zsh-completions"}))
      ->type_name("")
      ->required();
  print.footer(
      "Examples:\n"
      "  mpsrun print suite-schema > suite.schema.json\n"
      "  mpsrun print zsh-completions > ~/.zfunc/_mpsrun");
}

}  // namespace mpsrun
