#include "jobs/model_output.h"

#include <torch/csrc/jit/runtime/print_handler.h>

#include <iostream>

#include "base/escaping.h"
#include "base/text.h"

namespace mpsrun {

ModelOutput::ModelOutput(const Progress& progress) : progress_(progress) {
  torch::jit::setPrintHandler([](const std::string& text) {
    for (const std::string& line : split_lines(text)) std::cerr << printable(line) + '\n';
  });
}

void ModelOutput::mute() {
  torch::jit::setPrintHandler([](const std::string& /*text*/) {});
}

void ModelOutput::process(const c10::Warning& warning) {
  if (warning.msg() != last_warning_) progress_.log("warning: " + first_line(warning.msg()));
  last_warning_ = warning.msg();
}

}  // namespace mpsrun
