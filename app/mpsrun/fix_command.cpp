#include <CLI/CLI.hpp>

#include "commands.h"

namespace mpsrun {

void add_fix_command(CLI::App& app, Request& request) {
  Job& job = request.job;
  CLI::App& fix =
      add_command(app, "fix", "Write a file that runs on MPS after a plain load and .to", Command::Fix, request);
  fix.add_option("MODEL", job.model, "A .pt2 or TorchScript file")->type_name("")->required();
  fix.add_option("-o,--output", job.output, "The file to write: a .pt2 from a .pt2, or else TorchScript")
      ->type_name("FILE")
      ->required();
  add_input_options(fix, job);
  fix.remove_option(fix.get_option("--call"));
  add_device_option(fix, job, "Where to verify, beside the CPU: MPS if present (default), mps-emulated or cuda[:N]");
  add_adaptation_options(fix, job);
  fix.add_flag("--repair", job.repair, "Also works around operators that disagree with the CPU")->group("Device");
  add_comparison_options(fix, job);
  add_general_options(fix, job, request.presentation);
  fix.footer(
      "Examples:\n"
      "  mpsrun fix model.pt2 -o model-mps.pt2\n"
      "  mpsrun fix model.pt2 -o model-int8.pt2 --quantize int8\n"
      "  mpsrun fix model.pt2 -o model-mps.pt -i 1x512 --float64 cast");
}

}  // namespace mpsrun
