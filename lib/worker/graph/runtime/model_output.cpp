#include "graph/runtime/model_output.h"

#include <torch/csrc/jit/runtime/print_handler.h>

#include <iostream>

#include "base/escaping.h"
#include "base/text.h"
#include "graph/ir/source_lines.h"
#include "graph/runtime/exceptions.h"

namespace mpsrun {

ModelOutput::ModelOutput(const Progress& progress) : progress_(progress) {
  torch::jit::setPrintHandler([](const std::string& text) {
    for (const std::string& line : split_lines(text)) std::cerr << without_ci_commands(printable(line)) + '\n';
  });
}

void ModelOutput::mute() {
  torch::jit::setPrintHandler([](const std::string& /*text*/) {});
}

void ModelOutput::process(const c10::Warning& warning) {
  if (std::exchange(last_warning_, warning.msg()) == warning.msg()) return;
  progress_.log("warning: " + first_line(warning.msg()));
  const std::optional<std::string> op = fallback_in_warning(warning.msg());
  if (!op || std::ranges::count(fallbacks_, *op, &Finding::op) > 0) return;
  fallbacks_.push_back({FindingKind::CpuFallback, Severity::Warning,
                        *op + " runs on the CPU: libtorch does that by itself, after a plain move too", where_running(),
                        *op});
}

}  // namespace mpsrun
