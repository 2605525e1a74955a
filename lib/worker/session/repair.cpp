#include "session/repair.h"

#include "base/text.h"
#include "graph/adapt/selector.h"
#include "graph/adapt/workarounds.h"
#include "measure/diagnose/divergence.h"

namespace mpsrun {
namespace {

bool add_new(std::vector<std::string>& selectors, const std::string& selector) {
  if (std::ranges::count(selectors, selector) > 0) return false;
  selectors.push_back(selector);
  return true;
}

bool is_strided(const TensorLayout& layout) {
  int64_t dense = 1;
  for (size_t i = layout.shape.size(); i-- > 0; dense *= layout.shape[i]) {
    if (layout.shape[i] > 1 && layout.strides[i] != dense) return true;
  }
  return false;
}

bool has_half_dtype(const TensorLayout& layout) { return layout.dtype == "float16" || layout.dtype == "bfloat16"; }

bool escalate(const std::vector<WrongOperator>& wrong, Workarounds& workarounds) {
  bool changed = false;
  std::set<std::string> seen;
  for (const auto& [node, divergence, is_random] : wrong) {
    const std::string selector = selector_for(*node);
    if (!seen.insert(selector).second) continue;
    if ((std::ranges::any_of(divergence.inputs, is_strided) && add_new(workarounds.contiguous_ops, selector)) ||
        (std::ranges::any_of(divergence.inputs, has_half_dtype) && add_new(workarounds.float32_ops, selector))) {
      changed = true;
    } else if (add_new(workarounds.cpu_ops, selector)) {
      std::erase(workarounds.contiguous_ops, selector);
      std::erase(workarounds.float32_ops, selector);
      changed = true;
    }
  }
  return changed;
}

bool widen_overflow(const Node& node, Workarounds& workarounds) {
  if (!narrows_after_float32(node)) return add_new(workarounds.float32_ops, selector_for(node));
  bool changed = false;
  for (const torch::jit::Use& use : node.output()->uses()) {
    changed = (is_operator(*use.user) && add_new(workarounds.float32_ops, selector_for(*use.user))) || changed;
  }
  return changed;
}

}  // namespace

std::vector<std::string> flags_for(const Workarounds& workarounds) {
  std::vector<std::string> flags;
  for (const auto& [flag, selectors] : {std::pair{"--contiguous-op", &workarounds.contiguous_ops},
                                        {"--float32-op", &workarounds.float32_ops},
                                        {"--cpu-op", &workarounds.cpu_ops}}) {
    for (const std::string& selector : *selectors) flags.insert(flags.end(), {flag, selector});
  }
  return flags;
}

std::optional<Workarounds> next_workarounds(Workarounds workarounds, const Rerun& on_device) {
  const Divergences found = find_divergences(on_device);
  if (escalate(found.wrong, workarounds)) return workarounds;
  if (found.overflow && widen_overflow(*found.overflow->node, workarounds)) return workarounds;
  return std::nullopt;
}

}  // namespace mpsrun
