#include "jobs/repair.h"

#include "base/text.h"
#include "measure/compare.h"
#include "measure/locate.h"
#include "passes/selector.h"
#include "passes/workarounds.h"

namespace mpsrun {
namespace {

// An overflow is followed one operator a round, until its value is back in range.
constexpr int most_rounds = 12;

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

// The next remedy for each wrong operator: contiguous inputs, then float32, then the CPU.
bool escalate(const std::vector<Suspect>& wrong, Remedies& remedies) {
  bool changed = false;
  std::set<std::string> seen;
  for (const auto& [node, divergence] : wrong) {
    const std::string selector = selector_for(*node);
    if (!seen.insert(selector).second) continue;
    if ((std::ranges::any_of(divergence.inputs, is_strided) && add_new(remedies.contiguous_ops, selector)) ||
        (std::ranges::any_of(divergence.inputs, has_half_dtype) && add_new(remedies.float32_ops, selector))) {
      changed = true;
    } else if (add_new(remedies.cpu_ops, selector)) {
      std::erase(remedies.contiguous_ops, selector);
      std::erase(remedies.float32_ops, selector);
      changed = true;
    }
  }
  return changed;
}

bool widen_overflow(const Node& node, Remedies& remedies) {
  if (!narrows_after_float32(node)) return add_new(remedies.float32_ops, selector_for(node));
  bool changed = false;
  for (const torch::jit::Use& use : node.output()->uses()) {
    changed = (is_operator(*use.user) && add_new(remedies.float32_ops, selector_for(*use.user))) || changed;
  }
  return changed;
}

std::vector<std::string> flags_for(const Remedies& remedies) {
  std::vector<std::string> flags;
  for (const auto& [flag, selectors] : {std::pair{"--contiguous-op", &remedies.contiguous_ops},
                                        {"--float32-op", &remedies.float32_ops},
                                        {"--cpu-op", &remedies.cpu_ops}}) {
    for (const std::string& selector : *selectors) flags.insert(flags.end(), {flag, selector});
  }
  return flags;
}

}  // namespace

std::unique_ptr<Deployment> deploy_and_compare(Subject& subject, const Call& call, const Program& tuned,
                                               const Device& device, Progress& progress) {
  const Job& job = subject.job();
  Report& report = progress.report;
  const Findings before = report.findings;
  Remedies remedies = job.remedies;
  for (int round = 0;; ++round) {
    auto deployment =
        std::make_unique<Deployment>(subject, tuned, call.inputs, device, Adaptation{job.dtype, remedies}, progress);
    report.outputs = describe_contents(deployment->outputs());
    progress.enter(Stage::Compare);
    require_known_outputs(job.comparison, deployment->outputs());
    const Comparison comparison = compare_with_cpu(subject, call, tuned, *deployment, deployment->outputs(), progress);
    report.comparison = comparison;
    if (comparison.status != Status::Mismatch && round > 0) report.repair_flags = flags_for(remedies);
    if (comparison.status != Status::Mismatch || !job.repair || round == most_rounds) return deployment;

    progress.enter(Stage::Device);
    const Located located = locate(deployment->placement().program, device, deployment->inputs(), job.seed);
    if (!escalate(located.wrong, remedies) && (!located.overflow || !widen_overflow(*located.overflow->node, remedies)))
      return deployment;
    progress.log("trying " + join(flags_for(remedies), " "));
    report.findings = before;
  }
}

}  // namespace mpsrun
