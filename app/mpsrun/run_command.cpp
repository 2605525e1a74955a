#include <CLI/CLI.hpp>

#include "commands.h"

namespace mpsrun {

void add_run_command(CLI::App& app, Request& request) {
  Job& job = request.job;
  CLI::App& run =
      add_command(app, "run", "Run a model on the GPU, check it against the CPU and time both", Command::Run, request);
  run.add_option("MODEL", job.model, "A TorchScript file")->type_name("")->required();
  add_input_options(run, job);
  add_device_option(run, job);
  add_adaptation_options(run, job);
  auto* repair =
      run.add_flag("--repair", job.repair, "Works around operators that disagree with the CPU")->group("Device");
  run.add_flag("--strict", job.strict, "Exits 5 if a plain load and .to(device) would not work")->group("Device");

  run.add_option("-o,--output", job.output,
                 "Saves the outputs: .npz, .npy, .safetensors, .pt, .json, .csv, .png or .wav")
      ->type_name("FILE")
      ->group("Outputs");
  run.add_option("--expect", job.expect, "Compares with saved outputs")->type_name("FILE")->group("Outputs");
  add_presentation_options(run, job);
  add_comparison_options(run, job);

  add_timing_options(run, job);
  run.add_flag("--once", job.once, "One inference: no CPU reference and no timing loop")
      ->excludes(run.get_option("--warmup"), run.get_option("--iterations"), repair)
      ->group("Timing");

  add_general_options(run, job, request.presentation);
  run.footer(
      "Examples:\n"
      "  mpsrun model.pt\n"
      "  mpsrun resnet18.pt -i cat.jpg --labels imagenet.txt\n"
      "  mpsrun model.pt -i 8x3x224x224 --dtype float16\n"
      "  mpsrun model.pt -i batch.npz -o outputs.npz --once\n"
      "  mpsrun model.pt -d mps-emulated --strict --json");
}

}  // namespace mpsrun
