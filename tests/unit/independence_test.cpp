#include "graph/grouping/independence.h"

#include <ATen/ops/arange.h>

#include "base/text.h"
#include "graph/adapt/freeze.h"
#include "graph/ir/whole_graph.h"
#include "graph/runtime/interpreter.h"
#include "testing.h"

namespace mpsrun {
namespace {

// The operator that keeps three items of 1x3x3 from sharing a call, or "none". All sizes are 3, so that no shape tells
// the items' dimension from another.
std::string obstacle_in(const std::string& result) {
  torch::jit::Module module("Test");
  module.register_attribute("training", c10::BoolType::get(), false);
  module.define(concat("def forward(self, x):\n  return ", result, '\n'));
  Findings findings;
  const Program program = freeze_and_fold({whole_graph(module, "forward"), module}, Optimization::Auto, findings);
  const at::Tensor group = at::arange(27.0).view({3, 3, 3});
  try {
    prove_independence(program, cpu_device(), effects_of(program), {{group.slice(0, 0, 1).clone()}, {group}, {0}, 3});
    return "none";
  } catch (const Obstacle& obstacle) {
    return obstacle.op;
  }
}

TEST_CASE("an operator may work along any dimension but the items'") {
  CHECK(obstacle_in("x.softmax(1).cumsum(-1).sum(1)") == "none");
  CHECK(obstacle_in("x.softmax(0)") == "aten::softmax");
  CHECK(obstacle_in("x.cumsum(-3)") == "aten::cumsum");
}

TEST_CASE("the items' dimension is followed through transpositions and reshapes") {
  CHECK(obstacle_in("x.transpose(0, 1).softmax(0)") == "none");
  CHECK(obstacle_in("x.transpose(0, 1).softmax(1)") == "aten::softmax");
  CHECK(obstacle_in("x.permute(1, 0, 2).reshape(-1, 3).softmax(1)") == "none");
  CHECK(obstacle_in("x.reshape(-1, 3).softmax(0)") == "aten::softmax");
}

TEST_CASE("operands must have their items in step") {
  CHECK(obstacle_in("x @ x.transpose(1, 2)") == "none");
  CHECK(obstacle_in("x + x.transpose(0, 1)") == "aten::add");
  CHECK(obstacle_in("torch.einsum('bij,bjk->bik', [x, x])") == "none");
  CHECK(obstacle_in("torch.einsum('bij,cjk->bik', [x, x])") == "aten::einsum");
}

TEST_CASE("a tensor that is made from the group's size must be the same for each item") {
  CHECK(obstacle_in("x + torch.ones(x.size(0), 1, 1)") == "none");
  CHECK(obstacle_in("x + torch.arange(x.size(0)).view(-1, 1, 1)") == "aten::add");
  CHECK(obstacle_in("x + torch.ones(x.size(0), 1, 1).sum()") == "aten::add");
}

TEST_CASE("a slice may be written along any dimension but the items'") {
  CHECK(obstacle_in("x.slice_scatter(x[:, :1], 1, 2, 3)") == "none");
  CHECK(obstacle_in("x.slice_scatter(x.sin(), 0)") == "none");
  CHECK(obstacle_in("x.select_scatter(x[:, 0], 2, 1)") == "none");
  CHECK(obstacle_in("x.select_scatter(torch.ones(3, 3), 0, 0)") == "aten::select_scatter");
  CHECK(obstacle_in("x.slice_scatter(torch.ones(1, 3, 3), 0, 0, 1)") == "aten::slice_scatter");
}

TEST_CASE("an index may pick each item's own row") {
  CHECK(obstacle_in("x[torch.arange(x.size(0)), x[:, 0].argmax(1)]") == "none");
  CHECK(obstacle_in("x[torch.arange(x.size(0)).flip(0), x[:, 0].argmax(1)]") == "aten::index");
  CHECK(obstacle_in("x[x > 4]") == "aten::index");
}

}  // namespace
}  // namespace mpsrun
