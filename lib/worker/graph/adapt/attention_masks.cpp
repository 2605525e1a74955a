#include "graph/adapt/attention_masks.h"

#include "base/text.h"
#include "device/rule_conditions.h"
#include "device/rule_table.h"
#include "graph/ir/source_lines.h"
#include "graph/runtime/intercept.h"

namespace mpsrun {
namespace {

bool needs_safe_mask(const Node* node) {
  return node->kind() == c10::aten::scaled_dot_product_attention && !node->input(3)->mustBeNone() &&
         mps_rules::has_rule(node->schema(), mps_rules::Effect::ClosesRows);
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

Program with_safe_masks(const Program& program, const Device& device) {
  if (!device.follows_mps_rules() || std::ranges::none_of(all_nodes(*program.graph), needs_safe_mask)) return program;
  Program changed = program.copy();
  for (Node* node : all_nodes(*changed.graph)) {
    if (!needs_safe_mask(node)) continue;
    const torch::jit::WithInsertPoint before(node);
    node->replaceInput(3, insert_script(*changed.graph, safe_mask_script(node->input(3)), {node->input(3)}, node));
  }
  return changed;
}

Findings find_unsafe_masks(const Program& program, const Device& device, const Stack& inputs) {
  Findings findings;
  if (std::ranges::none_of(all_nodes(*program.graph), needs_safe_mask)) return findings;
  dry_run_on_cpu(program, device, inputs, [&](const Node& node, Stack& stack, torch::jit::Operation& kernel) {
    if (const auto fault = mps_rules::objection(node.schema(), stack, mps_rules::Effect::ClosesRows)) {
      add_once(findings, {FindingKind::SilentHazard, Severity::Warning,
                          concat(op_name(node), " has given wrong numbers on MPS for ", *fault), where_of(node),
                          op_name(node), "mpsrun run and fix avoid that. In Python, use a mask of bools, or -1e9."});
    }
    kernel(stack);
  });
  return findings;
}

}  // namespace mpsrun
