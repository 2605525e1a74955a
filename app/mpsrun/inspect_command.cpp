#include <CLI/CLI.hpp>

#include "commands.h"

namespace mpsrun {

void add_inspect_command(CLI::App& app, Request& request) {
  Job& job = request.job;
  CLI::App& inspect =
      add_command(app, "inspect", "Show what is in a file and how to call it", Command::Inspect, request);
  inspect.add_option("MODEL", job.model, "A .pt2 or TorchScript file")->type_name("")->required();
  inspect.add_flag("--code", job.inspect_code, "Prints the code of every module");
  inspect.add_flag("--run", job.inspect_runs, "Runs the method on the CPU, to show its outputs");
  add_input_options(inspect, job);
  inspect.get_option("--call")->needs("--run");
  add_general_options(inspect, job, request.presentation);
  inspect.footer(
      "Examples:\n"
      "  mpsrun inspect model.pt2\n"
      "  mpsrun inspect model.pt2 --run -i 1x512 --code");
}

}  // namespace mpsrun
