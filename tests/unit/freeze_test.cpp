#include "adapt/freeze.h"

#include <ATen/ops/ones.h>
#include <doctest/doctest.h>

#include "base/text.h"
#include "ir/whole_graph.h"

namespace mpsrun {
namespace {

// What is left as attributes of a recurrent layer that lists its weights in each call, as an exported one does.
std::string attributes_after_freezing(const std::string& last_statement) {
  torch::jit::Module module("Recurrent");
  module.register_attribute("training", c10::BoolType::get(), false);
  for (const char* name : {"input_weight", "hidden_weight"}) module.register_parameter(name, at::ones({4, 1}), false);
  for (const char* name : {"hidden", "cell"}) module.register_buffer(name, at::ones({1, 1, 1}));
  module.define(concat(R"(def forward(self, x):
  weights = [self.input_weight, self.hidden_weight]
  y, hidden, cell = torch.lstm(x, [self.hidden, self.cell], weights, False, 1, 0.0, False, False, False)
  self.hidden.copy_(hidden)
  self.cell.copy_(cell)
  )",
                       last_statement, "\n  return y\n"));
  Findings findings;
  const Program frozen = freeze_and_fold({whole_graph(module, "forward"), module}, Optimization::Auto, findings);
  std::vector<std::string> names;
  for (const auto& [name, value] : frozen.self.named_attributes()) {
    if (value.isTensor()) names.push_back(name);
  }
  std::ranges::sort(names);
  return join(names, " ");
}

TEST_CASE("a recurrent layer's weights are no part of its state, unless they are written to") {
  CHECK(attributes_after_freezing("pass") == "cell hidden");
  CHECK(attributes_after_freezing("self.input_weight.add_(1)") == "cell hidden input_weight");
  CHECK(contains(attributes_after_freezing("weights[0].add_(1)"), "input_weight"));
}

}  // namespace
}  // namespace mpsrun
