#include <ATen/ops/ones.h>

#include "base/text.h"
#include "device/backends.h"
#include "graph/adapt/freeze.h"
#include "graph/adapt/placement/place.h"
#include "graph/adapt/support/probe.h"
#include "graph/ir/whole_graph.h"
#include "graph/runtime/intercept.h"
#include "testing.h"

namespace mpsrun {
namespace {

// What one call of `forward(self, x)` does: each operator with a tensor result, and where that result is.
std::string steps_of(const std::string& body) {
  torch::jit::Module module("Test");
  module.register_parameter("weight", at::ones({4, 4}), false);
  module.define("def forward(self, x):\n  " + body + '\n');
  Findings findings;
  const Program program = freeze_and_fold({whole_graph(module, "forward"), module}, Optimization::Auto, findings);
  const auto device = open_emulated_mps();
  const Stack inputs{at::ones({4, 4})};
  WeightStore weights(*device);
  const PlacedProgram placed =
      place(program, inputs, *device, probe_support(program, inputs, *device).constraints, weights);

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
  CHECK(steps_of("return torch._add_relu(self.weight, x).sin()") == "cpu@cpu _add_relu@cpu to sin");
}

TEST_CASE("an in-place operator on the CPU writes back through its view") {
  CHECK(steps_of("torch._add_relu_(x[0], 1)\n  return x") == "select cpu@cpu _add_relu_@cpu copy_");
}

TEST_CASE("what only computes a size or a host argument never visits the device") {
  CHECK(steps_of("return x * float(torch.tensor(x.size(0)).sqrt())") == "tensor@cpu sqrt@cpu mul");
  CHECK(steps_of("return x.tensor_split(torch.arange(x.size(0)) + 1)[0].sin()") == "arange@cpu add@cpu sin");
}

}  // namespace
}  // namespace mpsrun
