#include "graph/adapt/attention_masks.h"

#include <torch/csrc/jit/ir/constants.h>

#include <cmath>

#include "base/text.h"
#include "device/faults/avoidance.h"
#include "device/faults/findings.h"
#include "graph/ir/source_lines.h"
#include "graph/runtime/intercept.h"

namespace mpsrun {
namespace {

const mps_rules::Rule& closing_of_rows() {
  return **std::ranges::find(mps_rules::known_faults(), mps_rules::Effect::ClosesRows, &mps_rules::Rule::effect);
}

bool has_mask(const Node* node) {
  return node->kind() == c10::aten::scaled_dot_product_attention && !node->input(3)->mustBeNone();
}

bool needs_safe_masks(const Program& program, const Device& device) {
  return std::ranges::any_of(all_nodes(*program.graph), has_mask) && avoids(device, closing_of_rows());
}

// The lowest finite value of a constant that could fill a mask, or 0.
double lowest_fill_of(const Node& node) {
  const auto constant = node.kind() == c10::prim::Constant ? torch::jit::toIValue(node.output()) : std::nullopt;
  if (constant && constant->isDouble()) return std::isfinite(constant->toDouble()) ? constant->toDouble() : 0;
  const at::Tensor tensor = constant_tensor(node).value_or(at::Tensor());
  if (!tensor.defined() || !tensor.is_floating_point() || tensor.numel() == 0 || tensor.is_meta()) return 0;
  const bool is_mask = std::ranges::any_of(
      node.output()->uses(), [](const torch::jit::Use& use) { return has_mask(use.user) && use.offset == 3; });
  return tensor.dim() == 0 || is_mask ? tensor.nan_to_num(0, 0, 0).min().item<double>() : 0;
}

// Only for the report: most masks are of bools, which the pass leaves as they are, and a fixed file raises its own.
bool makes_unsafe_mask(Graph& graph) {
  double lowest = 0;
  for (const Node* node : all_nodes(graph)) {
    const double fill = lowest_fill_of(*node);
    if (fill == mps_rules::lowest_safe_mask) return false;
    lowest = std::min(lowest, fill);
  }
  return lowest < mps_rules::lowest_safe_mask;
}

// In TorchScript, 6 is float32 and 15 is bfloat16.
std::string safe_mask_script(const Value* mask) {
  return concat("def call(mask: ", mask->type()->annotation_str(), R"():
    if mask is not None and (mask.dtype == 6 or mask.dtype == 15):
        return mask.clamp(min=)",
                mps_rules::lowest_safe_mask, R"().masked_fill(mask.isneginf(), float("-inf"))
    return mask
)");
}

}  // namespace

Program with_safe_masks(const Program& program, const Device& device, Findings& findings) {
  if (!needs_safe_masks(program, device)) return program;
  if (makes_unsafe_mask(*program.graph))
    add_once(findings,
             workaround_finding({&closing_of_rows(), "aten::scaled_dot_product_attention", mps_rules::closed_row}));
  Program changed = program.copy();
  for (Node* node : all_nodes(*changed.graph)) {
    if (!has_mask(node)) continue;
    const torch::jit::WithInsertPoint before(node);
    node->replaceInput(3, insert_script(*changed.graph, safe_mask_script(node->input(3)), {node->input(3)}, node));
  }
  return changed;
}

Findings find_unsafe_masks(const Program& program, const Device& device, const Stack& inputs) {
  Findings findings;
  if (!needs_safe_masks(program, device)) return findings;
  dry_run_on_cpu(program, device, inputs, [&](const Node& node, Stack& stack, torch::jit::Operation& kernel) {
    if (const auto row = has_mask(&node) ? closing_of_rows().objection(node.schema(), stack) : std::nullopt)
      add_once(findings, hazard_finding({&closing_of_rows(), op_name(node), *row}, where_of(node)));
    kernel(stack);
  });
  return findings;
}

}  // namespace mpsrun
