#include <ATen/ops/ones.h>

#include "adapt/hidden_weights.h"
#include "ir/whole_graph.h"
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

}  // namespace
}  // namespace mpsrun
