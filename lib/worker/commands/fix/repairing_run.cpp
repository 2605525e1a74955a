#include "commands/fix/repairing_run.h"

#include "graph/adapt/hazards.h"

namespace mpsrun {
namespace {

using mps_rules::Workaround;

// Returns whether there were any.
bool add_workarounds_for(const Hazards& hazards, Workarounds& workarounds) {
  bool has_added = false;
  for (const FaultSite& site : hazards.faults) {
    const Workaround workaround = site.fault.rule->workaround;
    if (workaround != Workaround::Contiguous && workaround != Workaround::Float32) continue;
    auto& selectors = workaround == Workaround::Contiguous ? workarounds.contiguous_ops : workarounds.float32_ops;
    if (std::ranges::count(selectors, site.selector) == 0) selectors.push_back(site.selector);
    has_added = true;
  }
  return has_added;
}

// If it does not, the hazard is left, with its warning.
std::optional<CheckedRun> run_if_it_matches(LoadedModel& model, const Program& frozen, const Call& call,
                                            const Device& device, const SessionOptions& options, Context& context) {
  try {
    CheckedRun run = run_and_compare(model, frozen, call, device, options, context);
    require_match(run.comparison);
    return run;
  } catch (const Error& error) {
    context.log(error.what());
    return std::nullopt;
  }
}

}  // namespace

RepairingRun run_for_fixing(LoadedModel& model, const Program& frozen, const Call& call, const Device& device,
                            const Job& job, SessionOptions options, Context& context) {
  const auto report = [&](CheckedRun& run) {
    std::erase_if(run.findings, [](const Finding& finding) { return finding.kind == FindingKind::NoQuantizedKernel; });
    report_run(run, context.report);
  };
  CheckedRun run = run_and_compare(model, frozen, call, device, options, context);
  report(run);
  require_known_outputs(job.comparison, run.outputs);
  require_match(run.comparison, job.repair);

  Hazards hazards = find_hazards(run.runner().adapted(), job.seed);
  options.adapt.workarounds = run.runner().adapted().workarounds;
  options.adapt.weights = run.runner().adapted().weights;
  if (add_workarounds_for(hazards, options.adapt.workarounds)) {
    if (std::optional<CheckedRun> safer = run_if_it_matches(model, frozen, call, device, options, context)) {
      safer->repair_flags = run.repair_flags;
      run = std::move(*safer);
      report(run);
      hazards = find_hazards(run.runner().adapted(), job.seed);
    }
  }

  const auto needs_separate_bias = [](const FaultSite& site) {
    return site.fault.rule->workaround == Workaround::SeparateBias;
  };
  const auto first = std::ranges::find_if(hazards.faults, needs_separate_bias);
  const auto fault_of_biases = first != hazards.faults.end() ? std::optional(first->fault) : std::nullopt;
  std::erase_if(hazards.faults, needs_separate_bias);
  context.add_new(hazards.warnings());
  return {std::move(run), fault_of_biases};
}

}  // namespace mpsrun
