#include "graph/adapt/fix/call_repairs.h"

#include "base/text.h"
#include "graph/adapt/selector.h"
#include "graph/adapt/support/probe.h"
#include "graph/adapt/support/static_check.h"
#include "graph/ir/source_lines.h"
#include "graph/ir/whole_graph.h"

namespace mpsrun {

CallRepairs repairs_by_call(LoadedModel& model, const Stack& inputs, const AdaptedModel& adapted) {
  const torch::jit::Module module = model.take_module();
  const Program whole{whole_graph(module, model.options().method), module};
  const auto selected = [&](const std::vector<std::string>& selectors) {
    Findings told_already;
    std::set<std::string> calls;
    for (const Node* node : select_operators(*whole.graph, selectors, "", told_already))
      calls.insert(exported_call_of(*node));
    return calls;
  };
  const Workarounds& asked = adapted.workarounds;
  CallRepairs repairs{selected(asked.cpu_ops), selected(asked.contiguous_ops), selected(asked.float32_ops), {}};
  for (const Refusal& refusal : adapted.support.refusals) {
    if (!refusal.is_about_float64()) repairs.on_host.insert(exported_call_of(*refusal.node));
  }
  const Device& device = *adapted.device;
  for (const Support& support :
       {probe_support(whole, inputs, device), check_support_statically(whole, inputs, device)}) {
    for (const Refusal& refusal : support.refusals) {
      if (refusal.is_about_float64() || !repairs.on_host.insert(exported_call_of(*refusal.node)).second) continue;
      const std::string op = op_name(*refusal.node);
      add_once(repairs.findings,
               {FindingKind::CpuFallback, Severity::Repaired,
                concat(op, " runs on the CPU in the new file: ", refusal.reason), where_of(*refusal.node), op});
    }
  }
  return repairs;
}

}  // namespace mpsrun
