#include "graph/adapt/hazards.h"

#include <ATen/ops/empty.h>
#include <torch/version.h>

#include "base/text.h"
#include "data/tensor/nested.h"
#include "device/faults/findings.h"
#include "graph/adapt/selector.h"
#include "graph/adapt/support/policy.h"
#include "graph/ir/operator_kinds.h"
#include "graph/ir/source_lines.h"
#include "graph/ir/whole_graph.h"
#include "graph/runtime/intercept.h"

namespace mpsrun {
namespace {

constexpr bool macos_has_onednn = TORCH_VERSION_MINOR >= 16;

bool mentions(const Findings& findings, const Node& node) {
  const std::string where = where_of(node);
  return std::ranges::any_of(
      findings, [&](const Finding& finding) { return finding.op == op_name(node) && finding.where == where; });
}

bool needs_fbgemm(const Node& node) {
  const std::string op = op_name(node);
  return op.starts_with("aten::fbgemm_") || (op.starts_with("quantized::") && contains(op, "fp16"));
}

Finding not_on_macos(const Node& node, const char* library, const char* hint) {
  const std::string op = op_name(node);
  return {FindingKind::NotOnMacos,
          Severity::Error,
          concat(op, " needs ", library, ", which libtorch for macOS lacks"),
          where_of(node),
          op,
          hint};
}

// Whether it is in a branch on an attribute, such as `if self.dtype == torch.float16`, that is not taken.
bool is_ruled_out(const Node& node, const torch::jit::Module& module) {
  const Node* owner = node.owningBlock()->owningNode();
  if (owner == nullptr) return false;
  const Node* test = owner->kind() == c10::prim::If ? owner->input()->node() : nullptr;
  if (test != nullptr && test->kind() == c10::aten::eq) {
    const auto left = static_value(test->input(0), module);
    const auto right = static_value(test->input(1), module);
    const bool is_first_branch = node.owningBlock() == owner->blocks()[0];
    if (left && right && left->isInt() && right->isInt() && (left->toInt() == right->toInt()) != is_first_branch)
      return true;
  }
  return is_ruled_out(*owner, module);
}

// A scripted quantized layer has code for float16 weights, whichever it holds.
std::optional<Finding> find_call_of_fbgemm(const torch::jit::Module& module) {
  for (const torch::jit::Method& method : module.get_methods()) {
    if (method.name() == "__setstate__") continue;
    const std::shared_ptr<Graph> graph = whole_graph(module, method.name());
    for (const Node* node : all_nodes(*graph)) {
      if (needs_fbgemm(*node) && !is_ruled_out(*node, module))
        return not_on_macos(*node, "FBGEMM", "In Python, quantize it to qint8 with the QNNPACK engine.");
    }
  }
  return std::nullopt;
}

bool is_huge(const at::Tensor& tensor) { return tensor.numel() >= int64_t{1} << 32; }

std::vector<mps_rules::MetFault> faults_of_linear_layer(const c10::IValue& input, const c10::IValue& bias) {
  const c10::OperatorHandle linear = c10::Dispatcher::singleton().findSchemaOrThrow("aten::linear", "");
  return mps_rules::faults_on_any_mac(linear.schema(), {input, at::Tensor(), bias});
}

// A fixed file spells a packed layer with aten::linear, and a weight that it has just widened.
std::vector<mps_rules::MetFault> faults_of(const Node& node, const Stack& arguments) {
  if (!is_packed_layer(node) || is_embedding(node)) return mps_rules::faults_on_any_mac(node.schema(), arguments);
  return faults_of_linear_layer(arguments[0], arguments[2]);
}

}  // namespace

Hazards find_hazards(const AdaptedModel& adapted, uint64_t seed) {
  Hazards found;
  Findings& findings = found.without_workaround;
  std::set<std::pair<const Node*, const mps_rules::Rule*>> seen;
  const auto watch = [&](const Node& node, Stack& stack, torch::jit::Operation& kernel) {
    const std::vector<at::Tensor> operands = tensors_in(stack);
    const bool on_device = !std::ranges::all_of(operands, &at::Tensor::is_cpu);
    const std::string op = op_name(node);
    if (on_device && std::ranges::any_of(operands, is_huge)) {
      add_once(findings, {FindingKind::SilentHazard, Severity::Warning,
                          op + " has given wrong numbers on MPS for tensors of 2^32 elements or more", where_of(node),
                          op, "Use a smaller batch."});
    }
    for (const mps_rules::MetFault& fault : on_device ? faults_of(node, stack) : std::vector<mps_rules::MetFault>()) {
      if (seen.emplace(&node, fault.rule).second) found.faults.push_back({fault, where_of(node), selector_for(node)});
    }
    kernel(stack);
    if (!on_device || stack.empty() || !stack[0].isTensor()) return;
    if (const auto limit = mps_rules::result_limit(node.schema(), stack[0].toTensor())) {
      add_once(findings,
               {FindingKind::NeedsNewerMacos, Severity::Warning, concat(op, " depends on the version: ", limit->reason),
                where_of(node), op, "Name the target with --macos."});
    }
  };
  run_intercepted(adapted.placed.program, *adapted.device, adapted.inputs, seed, watch);
  return found;
}

std::optional<mps_rules::MetFault> fault_of_biases_on_any_mac() {
  const std::vector<mps_rules::MetFault> faults = faults_of_linear_layer(at::empty({2, 2, 2}), at::empty({2}));
  return faults.empty() ? std::nullopt : std::optional(faults.front());
}

Findings Hazards::warnings() const {
  Findings findings = without_workaround;
  for (const FaultSite& site : faults) {
    // Nearly every layer of a transformer has such a bias.
    const bool is_everywhere = site.fault.rule->workaround == mps_rules::Workaround::SeparateBias;
    add_once(findings, hazard_finding(site.fault, is_everywhere ? "" : site.where));
  }
  return findings;
}

Findings find_untaken_refusals(const Support& foreseen, const Findings& known) {
  Findings findings;
  for (const Refusal& refusal : foreseen.refusals) {
    const Node& node = *refusal.node;
    const bool is_in_branch = node.owningBlock()->owningNode() != nullptr;
    if (refusal.own_choice || !is_in_branch || mentions(known, node)) continue;
    add_once(findings,
             {FindingKind::UntakenBranch, Severity::Warning,
              concat(op_name(node), " is refused in a branch that these inputs do not take: ", refusal.reason),
              where_of(node), op_name(node), python_remedy(refusal)});
  }
  return findings;
}

Findings find_portability_faults(const torch::jit::Module& module) {
  Findings findings;
  const Node* on_onednn = nullptr;
  bool names_fbgemm = false;
  for (const Node* node : all_code(module)) {
    const std::string op = op_name(*node);
    if (node->kind() == c10::prim::fork) {
      add_once(findings, {FindingKind::SilentHazard, Severity::Warning,
                          "after a plain move, a fork uses MPS from a second thread, which can crash it",
                          where_of(*node), op, "mpsrun run and fix call it in place."});
    }
    const bool needs_onednn = !macos_has_onednn && contains(lowercase(op), "mkldnn") && op != "prim::is_mkldnn";
    if (needs_onednn && on_onednn == nullptr) on_onednn = node;
    names_fbgemm = names_fbgemm || needs_fbgemm(*node);
  }
  if (on_onednn != nullptr) {
    findings.push_back(not_on_macos(*on_onednn, "oneDNN", "mpsrun fix, run on Linux, writes a file without it."));
  } else if (const auto finding = names_fbgemm ? find_call_of_fbgemm(module) : std::nullopt) {
    findings.push_back(*finding);
  }
  return findings;
}

Findings find_size_hazards(const Program& program, const Findings& known) {
  Findings findings;
  for (const Node* node : all_nodes(*program.graph)) {
    if (!is_operator(*node) || !mps_rules::can_be_silently_wrong(node->schema()) || mentions(known, *node)) continue;
    add_once(findings, {FindingKind::SilentHazard, Severity::Warning,
                        op_name(*node) + " is silently wrong on MPS for sizes that do not divide", where_of(*node),
                        op_name(*node), "Keep the input's size a multiple of the output's."});
  }
  return findings;
}

}  // namespace mpsrun
