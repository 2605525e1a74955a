// Small specialized graphs, written as the statements of a method that takes `x`.
#pragma once

#include <ATen/ops/full.h>
#include <ATen/ops/ones.h>
#include <torch/csrc/jit/passes/dead_code_elimination.h>

#include "base/text.h"
#include "graph/adapt/freeze.h"
#include "graph/ir/whole_graph.h"
#include "graph/plan/rewrites.h"
#include "graph/plan/specialize.h"
#include "testing.h"

namespace mpsrun {

inline at::Tensor filled(double value) { return at::full({1, 2, 2, 2}, value, at::kFloat); }

inline Specialized specialized(const std::string& body, const at::Tensor& x = filled(1)) {
  torch::jit::Module module("Test");
  module.register_attribute("training", c10::BoolType::get(), false);
  module.register_parameter("a", at::ones({8, 2}), false);
  module.register_parameter("b", at::ones({8, 2}).neg(), false);
  module.register_parameter("kernel", at::ones({2, 2, 1, 1}), false);
  module.register_parameter("scale", at::full({8}, 2.0), false);
  module.register_parameter("gates", at::ones({6, 2}), false);
  module.register_parameter("broken", at::full({2, 2, 1, 1}, NAN), false);
  module.define("def forward(self, x):\n  " + replace_all(body, "; ", "\n  ") + '\n');
  Findings findings;
  return specialize(freeze_and_fold({whole_graph(module, "forward"), module}, Optimization::Auto, findings), {},
                    cpu_device(), {x});
}

inline std::string operators_of(Graph& graph) {
  std::vector<std::string> names;
  for (const Node* node : all_nodes(graph)) {
    if (is_operator(*node)) names.emplace_back(node->kind().toUnqualString());
  }
  return join(names, " ");
}

inline std::string after_specializing(const std::string& body) {
  return operators_of(*specialized(body).program.graph);
}

// With the steps of a device that has every kernel.
inline RewriteContext rewrite_context() {
  static const PlanSteps steps{.has_grouped_attention = true};
  static WeightStore weights(cpu_device());
  return {steps, weights};
}

inline std::string after_any(const std::function<bool(Graph&)>& rewrite, const std::string& body) {
  const Program program = specialized(body).program;
  merge_views(*program.graph);
  rewrite(*program.graph);
  torch::jit::EliminateDeadCode(program.graph);
  return operators_of(*program.graph);
}

inline std::string after(bool (*rewrite)(Graph&), const std::string& body) {
  return after_any([&](Graph& graph) { return rewrite != merge_views && rewrite(graph); }, body);
}

inline std::string after(bool (*rewrite)(Graph&, const RewriteContext&), const std::string& body) {
  return after_any([&](Graph& graph) { return rewrite(graph, rewrite_context()); }, body);
}

}  // namespace mpsrun
