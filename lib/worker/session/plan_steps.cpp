#include "session/plan_steps.h"

namespace mpsrun {
namespace {

// In the order of `plan_step_names`. Without the first there is no plan.
constexpr std::array<PlanSwitch, plan_step_names.size()> switches{nullptr,
                                                                  &PlanSteps::fused_operators,
                                                                  &PlanSteps::folded_weights,
                                                                  &PlanSteps::attention,
                                                                  &PlanSteps::projections,
                                                                  &PlanSteps::gathers,
                                                                  &PlanSteps::channels_last,
                                                                  &PlanSteps::vendor_kernels,
                                                                  &PlanSteps::kernel_search,
                                                                  &PlanSteps::replay,
                                                                  &PlanSteps::bundles};

bool names(const std::vector<std::string>& steps, PlanSwitch step) {
  return std::ranges::count(steps, plan_step_names.at(std::ranges::find(switches, step) - switches.begin())) > 0;
}

}  // namespace

bool allows_plan(const StepChoice& choice) { return !names(choice.without, nullptr); }

PlanSteps with_choice(PlanSteps options, const StepChoice& choice) {
  for (const PlanSwitch step : switches) {
    if (step != nullptr && decides(choice, step)) options.*step = !names(choice.without, step);
  }
  return options;
}

bool decides(const StepChoice& choice, PlanSwitch step) {
  return names(choice.with, step) || names(choice.without, step);
}

std::vector<std::string> flags_between(const PlanSteps& usual, const std::optional<PlanSteps>& chosen) {
  if (!chosen) return {"--without-step", plan_step_names.front()};
  std::vector<std::string> flags;
  for (size_t i = 1; i < switches.size(); ++i) {
    const bool is_taken = (*chosen).*switches.at(i);
    if (is_taken != usual.*switches.at(i))
      flags.insert(flags.end(), {is_taken ? "--with-step" : "--without-step", plan_step_names.at(i)});
  }
  return flags;
}

}  // namespace mpsrun
