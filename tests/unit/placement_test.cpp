#include "passes/placement.h"

#include <ATen/ops/ones.h>

#include "base/text.h"
#include "device/backends.h"
#include "model/whole_graph.h"
#include "passes/intercept.h"
#include "passes/optimize.h"
#include "passes/survey.h"
#include "testing.h"

namespace mpsrun {
namespace {

// What one call of `forward(self, x)` does: each operator with a tensor result, and where that result is.
std::string steps_of(const std::string& body) {
  torch::jit::Module module("Test");
  module.register_parameter("weight", at::ones({4, 4}), false);
  module.define("def forward(self, x):\n  " + body + '\n');
  Findings findings;
  const Program program = optimize({whole_graph(module, "forward"), module}, Optimization::Auto, findings);
  const auto device = open_emulated_mps();
  const Stack inputs{at::ones({4, 4})};
  const Placement placed = place(program, inputs, *device, survey(program, inputs, *device).directions);

  std::vector<std::string> steps;
  run_intercepted(
      placed.program, *device, inputs, 0, [&](const Node& node, Stack& stack, torch::jit::Operation& kernel) {
        kernel(stack);
        if (stack.front().isTensor())
          steps.push_back(concat(node.kind().toUnqualString(), stack.front().toTensor().is_cpu() ? "@cpu" : ""));
      });
  return join(steps, " ");
}

TEST_CASE("a model that needs no repair gets no copy") {
  CHECK(steps_of("return (x.mm(self.weight.t()) + 1).relu()") == "mm add relu");
}

TEST_CASE("neighbouring CPU operators share one round trip") {
  CHECK(steps_of("return torch.pdist(x.relu().t().mode(0, True)[0].t()).sin()") ==
        "relu t cpu@cpu mode@cpu t@cpu pdist@cpu to sin");
}

TEST_CASE("weights that only the CPU uses stay there") {
  CHECK(steps_of("return self.weight.take(x.long()).sin()") == "to cpu@cpu take@cpu to sin");
}

TEST_CASE("an in-place operator on the CPU writes back through its view") {
  CHECK(steps_of("x[0].logit_()\n  return x") == "select cpu@cpu logit_@cpu copy_");
}

TEST_CASE("what only computes a size or a host argument never visits the device") {
  CHECK(steps_of("return x * float(torch.tensor(x.size(0)).sqrt())") == "tensor@cpu sqrt@cpu mul");
  CHECK(steps_of("return x.tensor_split(torch.arange(x.size(0)) + 1)[0].sin()") == "arange@cpu add@cpu sin");
}

}  // namespace
}  // namespace mpsrun
