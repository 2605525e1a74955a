#include <CLI/CLI.hpp>

#include "commands.h"
#include "process/python_export.h"

namespace mpsrun {

void add_export_command(CLI::App& app, Request& request) {
  Job& job = request.job;
  CLI::App& command =
      add_command(app, "export", "Write a pretrained model as one file, with all that is needed to use it",
                  Command::Export, request, [&request](const LogSink& log) {
                    return export_model(request.job, MPSRUN_PYTHON, request.presentation.quiet, log);
                  });
  command.add_option("NAME", job.model, "A Hugging Face name or folder, or torchvision:NAME")
      ->type_name("")
      ->required();
  command.add_option("-o,--output", job.output, "The .pt2 file to write")->type_name("FILE")->required();
  const std::string group = "Weights";
  add_weight_options(command, job, group);
  add_repeated(command, "--text", job.text.texts, "A text to measure the cost of --quantize on; twice for a pair")
      ->type_name("TEXT")
      ->group(group);
  add_repeated(command, "-i,--input", job.inputs, "The same for a photo, a recording or a text file")
      ->type_name("FILE")
      ->group(group);
  add_general_options(command, job, request.presentation);
  for (const char* flag : {"--load-library", "--allow-file-access", "--limit", "--threads"})
    command.remove_option(command.get_option(flag));
  command.footer(
      "Examples:\n"
      "  mpsrun export sentence-transformers/all-MiniLM-L6-v2 -o minilm.pt2\n"
      "  mpsrun export HuggingFaceTB/SmolLM2-135M-Instruct -o smol.pt2 --quantize int8\n"
      "  mpsrun export torchvision:resnet18 -o resnet18.pt2");
}

}  // namespace mpsrun
