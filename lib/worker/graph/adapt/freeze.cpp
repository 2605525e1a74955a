#include "graph/adapt/freeze.h"

#include <torch/csrc/jit/ir/constants.h>
#include <torch/csrc/jit/passes/freeze_module.h>
#include <torch/csrc/jit/passes/frozen_conv_folding.h>
#include <torch/csrc/jit/passes/remove_dropout.h>

#include "base/text.h"
#include "data/tensor/storage.h"
#include "graph/adapt/constants.h"
#include "graph/adapt/hidden_weights.h"
#include "graph/ir/dead_code.h"
#include "graph/ir/deferred_weights.h"
#include "graph/ir/hidden_aliases.h"
#include "graph/ir/operator_kinds.h"
#include "graph/ir/whole_graph.h"
#include "graph/runtime/exceptions.h"

namespace mpsrun {
namespace {

c10::Symbol own_kernel_attribute() { return c10::Symbol::attr("mpsrun_own_kernel"); }

// Folding only scales each filter, so it can work on one 1 for each, and leave the kernel in the file.
void put_ones_for_kernels(Graph& graph) {
  static const OperatorNames convolutions("conv1d conv2d conv3d _convolution");
  for (Node* node : all_nodes(graph)) {
    const auto kernel = convolutions.has(*node) ? constant_tensor(node->input(1)) : std::nullopt;
    if (!kernel || !is_large_weight(*kernel) || kernel->scalar_type() != at::kFloat) continue;
    std::vector<int64_t> one_for_each_filter(kernel->dim(), 1);
    one_for_each_filter.front() = kernel->size(0);
    const torch::jit::WithInsertPoint before(node);
    node->t_(own_kernel_attribute(), *kernel);
    node->replaceInput(1, graph.insertConstant(kernel->new_ones(one_for_each_filter)));
  }
}

void put_scaled_kernels_back(Graph& graph) {
  for (Node* node : all_nodes(graph)) {
    if (!node->hasAttribute(own_kernel_attribute())) continue;
    const at::Tensor kernel = node->t(own_kernel_attribute());
    const at::Tensor scales = node->input(1)->node()->t(c10::attr::value);
    const auto scale = [scales](const at::Tensor& source) { return source.mul(scales); };
    const std::string name = concat("times ", storage_of(scales));
    const torch::jit::WithInsertPoint before(node);
    node->removeAttribute(own_kernel_attribute());
    node->replaceInput(
        1, graph.insertConstant(scales.eq(1).all().item<bool>() ? kernel : deferred(kernel, at::kFloat, name, scale)));
  }
}

// libtorch's folding of linear layers is left out: it assumes 2-dim inputs, and leaves results that are not contiguous.
void fold_into_convolutions(std::shared_ptr<Graph>& graph) {
  torch::jit::removeDropout(graph);
  // The pass would fold a batch norm in training mode too, with statistics that it does not use.
  const bool fold_norms = std::ranges::none_of(nodes_in_training_mode(*graph),
                                               [](const Node* node) { return node->kind() == c10::aten::batch_norm; });
  put_ones_for_kernels(*graph);
  for (bool changed = true; changed;) {
    changed = fold_norms && torch::jit::FoldFrozenConvBatchnorm(graph);
    changed = torch::jit::FoldFrozenConvAddOrSub(graph) || changed;
    changed = torch::jit::FoldFrozenConvMulOrDiv(graph) || changed;
  }
  put_scaled_kernels_back(*graph);
}

std::optional<std::string> hidden_write_in(const std::vector<Program>& methods) {
  for (const Program& method : methods) {
    if (const Node* alias = find_hidden_write(*method.graph))
      return concat("it writes to a tensor through ", op_name(*alias), ", which freezing would miss");
  }
  return std::nullopt;
}

}  // namespace

bool freeze(std::vector<Program>& methods, std::vector<std::string> kept, Optimization level, Findings& findings) {
  const auto stay_unfrozen = [&](const std::string& reason) {
    findings.push_back({FindingKind::NotFrozen, Severity::Note, "the model runs unfrozen: " + reason});
    return false;
  };
  for (Program& method : methods) {
    restore_traced_numbers(*method.graph);
    isolate_tensor_constants(method);
  }
  if (level == Optimization::Off) return false;
  if (std::ranges::any_of(methods, [](const Program& method) { return calls_autograd(*method.graph); }))
    return stay_unfrozen("it calls autograd");
  if (const auto reason = hidden_write_in(methods)) return stay_unfrozen(*reason);

  // libtorch freezes methods, so the graphs become the only ones.
  const torch::jit::Module module = methods.front().self;
  const c10::ClassTypePtr type = module.type();
  for (const torch::jit::Function* method : std::vector(type->methods())) type->unsafeRemoveMethod(method->name());
  const auto name_of = [](size_t i) { return concat("mpsrun_method_", i); };
  std::vector<Program> copies = methods;
  for (Program& method : copies) method = method.copy();
  const std::vector<HiddenWeights> hidden = hide_weights(copies, kept);
  for (size_t i = 0; i < methods.size(); ++i) {
    kept.push_back(name_of(i));
    const c10::QualifiedName name(concat(type->annotation_str(), '.', name_of(i)));
    type->addMethod(module._ivalue()->compilation_unit()->create_function(name, copies[i].graph));
  }
  try {
    const torch::jit::Module frozen = torch::jit::freeze_module(module, kept);
    for (size_t i = 0; i < methods.size(); ++i) {
      copies[i] = {frozen.get_method(name_of(i)).graph(), frozen};
      reveal_weights(copies[i].graph, hidden[i]);
    }
    // Freezing merges equal tensors, so one that only a hidden write used may now be read elsewhere.
    if (const auto reason = hidden_write_in(copies)) return stay_unfrozen(*reason);
    methods = copies;
  } catch (const std::exception& error) {
    // That message goes on to print a whole tensor.
    if (classify(error) == Failure::SharedAttributes) return stay_unfrozen("some of its attributes share memory");
    return stay_unfrozen(first_line(message_of(error)));
  }
  for (Program& method : methods) isolate_tensor_constants(method);
  return true;
}

Program freeze_and_fold(const Program& program, Optimization level, Findings& findings) {
  std::vector<Program> methods{program};
  if (freeze(methods, {}, level, findings)) {
    fold_into_convolutions(methods.front().graph);
    remove_dead_code(methods.front().graph);
  }
  return methods.front();
}

}  // namespace mpsrun
