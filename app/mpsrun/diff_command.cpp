#include <CLI/CLI.hpp>

#include "commands.h"

namespace mpsrun {

void add_diff_command(CLI::App& app, Request& request) {
  Job& job = request.job;
  CLI::App& diff =
      add_command(app, "diff", "Name the first operator that disagrees with the CPU", Command::Diff, request);
  diff.add_option("MODEL", job.model, "A .pt2 or TorchScript file")->type_name("")->required();
  diff.add_option("--repro", job.repro, "Writes that operator and its inputs, for a bug report")->type_name("DIR");
  add_input_options(diff, job);
  add_generation_options(diff, job);
  add_device_option(diff, job);
  add_engine_option(diff, job);
  add_adaptation_options(diff, job);
  add_comparison_options(diff, job);
  add_general_options(diff, job, request.presentation);
  diff.footer(
      "Examples:\n"
      "  mpsrun diff model.pt2 --repro bug\n"
      "  mpsrun diff model.pt2 --dtype float16");
}

}  // namespace mpsrun
