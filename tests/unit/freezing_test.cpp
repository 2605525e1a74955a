#include <ATen/ops/ones.h>

#include "base/text.h"
#include "graph/adapt/freeze.h"
#include "graph/adapt/hidden_weights.h"
#include "graph/ir/whole_graph.h"
#include "testing.h"

namespace mpsrun {
namespace {

// How many weights `forward` loses, of a module in which `twin` is a view of `a`, and `items` holds `b`.
size_t hidden_by(const std::string& forward, const std::string& other_method = "return x") {
  torch::jit::Module module("Test");
  for (const char* name : {"a", "b"}) module.register_buffer(name, at::ones({4}));
  module.register_buffer("twin", module.attr("a").toTensor().view({2, 2}));
  module.register_attribute("items", c10::ListType::ofTensors(), std::vector{module.attr("b").toTensor()});
  module.define("def forward(self, x):\n  " + forward + "\ndef other(self, x):\n  " + other_method + '\n');
  return hide_weights({{whole_graph(module, "forward"), module}, {whole_graph(module, "other"), module}})[0].size();
}

TEST_CASE("freezing is spared the weights that no method changes") {
  const std::string reads_both = "return x * self.a + self.b + self.a";
  CHECK(hidden_by(reads_both) == 2);
  CHECK(hidden_by(reads_both, "return self.a.add_(x)") == 1);
  CHECK(hidden_by(reads_both, "return self.twin[0].add_(x)") == 1);
  CHECK(hidden_by(reads_both, "return self.items[0].add_(x)") == 1);
  CHECK(hidden_by(reads_both, "self.b = x\n  return x") == 1);
}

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
