#include <CLI/CLI.hpp>

#include "commands.h"
#include "printing.h"
#include "process/stop_signals.h"
#include "process/supervise.h"

namespace mpsrun {

void add_check_command(CLI::App& app, Request& request) {
  Job& job = request.job;
  const auto models = std::make_shared<std::vector<std::string>>();
  const auto perform = [&request, models](const LogSink& log) {
    const Presentation& presentation = request.presentation;
    std::vector<Report> items;
    for (Job one = request.job; items.size() < models->size() && received_stop_signal() == 0;) {
      one.model = (*models)[items.size()];
      items.push_back(supervise(one, log));
      items.back().name = one.model;
      print_text(items.back(), presentation);
      if (models->size() > 1 && presentation.shows_text()) print("\n");
    }
    return report_of_many(items, [](const Report& item) { return item.error.has_value(); }, "model");
  };
  CLI::App& check = add_command(app, "check", "Tell, on any machine, whether models will run on an Apple GPU",
                                Command::Check, request, perform);
  add_paths(check, "MODEL", *models, ".pt2 or TorchScript files");
  add_input_options(check, job);
  add_generation_options(check, job);
  add_engine_option(check, job);
  add_adaptation_options(check, job);
  check.add_flag("--strict", job.strict, "Exits 5 unless a plain load and .to(\"mps\") would work")->group("Device");
  add_comparison_options(check, job);
  add_general_options(check, job, request.presentation);
  check.footer(
      "Examples:\n"
      "  mpsrun check models/*.pt\n"
      "  mpsrun check model.pt2 -i 1x80x3000 --macos 14.5 --strict");
}

}  // namespace mpsrun
