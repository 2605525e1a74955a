#include "graph/runtime/evaluate.h"

#include <torch/csrc/jit/ir/irparser.h>

#include "testing.h"

namespace mpsrun {
namespace {

TEST_CASE("a fork that is evaluated alone has finished before its code is gone") {
  Graph graph;
  const auto body = std::make_shared<Graph>();
  torch::jit::parseIR("graph(%x : int):\n  %y : int = aten::neg(%x)\n  return (%y)", body.get());
  Node* fork = graph.insertNode(graph.create(c10::prim::fork, {graph.addInput()->setType(c10::IntType::get())}));
  fork->g_(c10::attr::Subgraph, body)->output()->setType(c10::FutureType::create(c10::IntType::get()));

  Stack stack{3};
  evaluate(*fork, stack);
  REQUIRE(stack.front().toFuture()->completed());
  CHECK(stack.front().toFuture()->value().toInt() == -3);
}

}  // namespace
}  // namespace mpsrun
