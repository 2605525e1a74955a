#include "passes/optimize.h"

#include <torch/csrc/jit/ir/constants.h>
#include <torch/csrc/jit/passes/dead_code_elimination.h>
#include <torch/csrc/jit/passes/freeze_module.h>
#include <torch/csrc/jit/passes/frozen_conv_folding.h>
#include <torch/csrc/jit/passes/remove_dropout.h>

#include "model/source.h"
#include "model/whole_graph.h"
#include "passes/constants.h"
#include "protocol/text.h"

namespace mpsrun {
namespace {

Program freeze(const Program& program) {
  // Freezing works on methods, so the graph becomes the only one.
  const std::string name = "mpsrun_call";
  const c10::ClassTypePtr type = program.self.type();
  for (const torch::jit::Function* method : std::vector(type->methods())) type->unsafeRemoveMethod(method->name());
  type->addMethod(program.self._ivalue()->compilation_unit()->create_function(c10::QualifiedName(c10::QualifiedName(type->annotation_str()), name),
                                                                              program.graph->copy()));
  const torch::jit::Module frozen = torch::jit::freeze_module(program.self, {name});
  return {frozen.get_method(name).graph(), frozen};
}

// libtorch's folding of linear layers is left out: it assumes 2-dim inputs, and leaves results that are not contiguous.
void fold_into_convolutions(std::shared_ptr<Graph>& graph) {
  torch::jit::removeDropout(graph);
  // The pass would fold a batch norm in training mode too, with statistics that it does not use.
  const bool fold_norms = std::ranges::none_of(nodes_in_training_mode(*graph),
                                               [](const Node* node) { return node->kind() == c10::aten::batch_norm; });
  for (bool changed = true; changed;) {
    changed = fold_norms && torch::jit::FoldFrozenConvBatchnorm(graph);
    changed = torch::jit::FoldFrozenConvAddOrSub(graph) || changed;
    changed = torch::jit::FoldFrozenConvMulOrDiv(graph) || changed;
  }
}

}  // namespace

std::vector<const Node*> nodes_in_training_mode(Graph& graph) {
  std::vector<const Node*> found;
  for (const Node* node : all_nodes(graph)) {
    // Without running statistics, a batch norm is "training" in eval mode too.
    const Value* statistics = named_input(*node, "running_mean");
    const Value* flag = statistics && is_tensor(statistics) ? named_input(*node, "training") : nullptr;
    if (contains(op_name(*node), "dropout") && named_input(*node, "p") &&
        torch::jit::constant_as<double>(named_input(*node, "p")) != 0.0) {
      flag = named_input(*node, "train");
    }
    if (flag && torch::jit::constant_as<bool>(flag) == true) found.push_back(node);
  }
  return found;
}

Program optimize(Program program, Optimization level, Findings& findings) {
  const auto note_unfrozen = [&](const std::string& reason) {
    findings.push_back({"not_frozen", Severity::Note, "the model runs unfrozen: " + reason});
  };
  restore_traced_numbers(*program.graph);
  isolate_tensor_constants(program);
  if (level == Optimization::Off) return program;
  if (calls_autograd(*program.graph)) {
    note_unfrozen("it calls autograd");
    return program;
  }
  try {
    Program frozen = freeze(program);
    fold_into_convolutions(frozen.graph);
    torch::jit::EliminateDeadCode(frozen.graph);
    isolate_tensor_constants(frozen);
    return frozen;
  } catch (const std::exception& error) {
    note_unfrozen(first_line(message_of(error)));
    return program;
  }
}

}  // namespace mpsrun
