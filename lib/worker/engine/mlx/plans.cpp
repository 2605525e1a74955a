#include "engine/mlx/plans.h"

#include <ATen/CPUGeneratorImpl.h>
#include <c10/util/ScopeExit.h>

#include <list>

#include "engine/mlx/executable.h"
#include "graph/plan/guards.h"

namespace mpsrun {
namespace {

class MlxPlan : public MlxExecutable {
 public:
  MlxPlan(const Specialized& specialized, const Device& device, Guards guards, const MlxTarget& mlx,
          FallbackJudge judge)
      : MlxExecutable(specialized.program, device, specialized.effects, std::move(guards), mlx),
        regions_(specialized.program, mlx, std::move(judge)) {}

 protected:
  RegionGraph& regions_for(const Stack& /*stack*/) override { return regions_; }

 private:
  RegionGraph regions_;
};

class MlxEngine : public Engine {
 public:
  MlxEngine(const Device& device, const MlxTarget& mlx, FallbackJudge judge)
      : device_(device), mlx_(mlx), judge_(std::move(judge)) {}

  PlanSteps default_steps(const Program& specialized) const override {
    // A rewrite could merge what --cpu-op names into an operator that MLX runs.
    if (std::ranges::any_of(all_nodes(*specialized.graph), [](const Node* node) { return is_kept_on_host(*node); }))
      return {};
    PlanSteps options = steps_for_any_engine();
    options.bundles = true;
    options.has_grouped_attention = true;
    options.has_pointwise_products = true;
    options.has_residual_products = true;
    return options;
  }

  std::vector<PlanSwitch> switches_to_tune() const override {
    return {&PlanSteps::bundles, &PlanSteps::attention, &PlanSteps::projections, &PlanSteps::gathers,
            &PlanSteps::fused_operators};
  }

  Plan compile(PlanDraft draft, const PlanSteps& options, const Stack& /*inputs*/) const override {
    Guards guards = options.is_step_of_loop ? Guards() : insert_guards(*draft.specialized.program.graph);
    Plan plan = finished_plan(draft, guards);
    MlxTarget mlx = mlx_;
    mlx.target.bundles_primitives = options.bundles;
    mlx.target.never_waits = options.is_step_of_loop;
    if (options.is_step_of_loop) mlx.dry_run = DryRun::Sketched;
    if (options.bundles) plan.steps.emplace_back("bundled primitives");
    plan.executable = std::make_shared<MlxPlan>(draft.specialized, device_, std::move(guards), mlx, judge_);
    return plan;
  }

 private:
  const Device& device_;
  MlxTarget mlx_;
  FallbackJudge judge_;
};

class MlxGeneralGraph : public MlxExecutable {
 public:
  MlxGeneralGraph(const Program& program, const Device& device, const MlxTarget& mlx, FallbackJudge judge)
      : MlxExecutable(program, device, effects_of(program), {}, mlx), judge_(std::move(judge)) {}

  std::unique_ptr<Engine> engine() const { return std::make_unique<MlxEngine>(device(), mlx(), judge_); }
  void release_compiled() override { recent_.clear(); }

 protected:
  RegionGraph& regions_for(const Stack& stack) override {
    const std::string signature =
        region_signature(effects().keeps_state ? stack : Stack(stack.begin() + 1, stack.end()));
    const auto known = std::ranges::find(recent_, signature, &SignedGraph::first);
    if (known != recent_.end()) {
      recent_.splice(recent_.begin(), recent_, known);
    } else {
      recent_.emplace_front(signature, RegionGraph(with_fixed_shapes(moved_to_host(stack)), mlx(), judge_));
      if (recent_.size() > most_compiled_shapes) recent_.pop_back();
    }
    return recent_.front().second;
  }

  // The writes that come before the failure count, as they do in PyTorch.
  void repeat_in_the_models_order(const Stack& stack) override {
    RegionGraph as_written(program(), mlx(), [](const std::vector<Fallback>& /*fallbacks*/) {});
    Stack arguments = stack;
    run_regions(as_written, arguments);
  }

 private:
  using SignedGraph = std::pair<std::string, RegionGraph>;

  // Regions can do without, and are only smaller then. If the inputs are at fault, they meet that too.
  Program with_fixed_shapes(const Stack& stack) const {
    at::Generator generator = at::detail::getDefaultCPUGenerator();
    const auto restore_random_numbers =
        c10::make_scope_exit([&, saved = generator.get_state()] { generator.set_state(saved); });
    try {
      return specialize({program().graph, stack.front().toModule()}, effects(), device(),
                        {stack.begin() + 1, stack.end()})
          .program;
    } catch (const std::exception&) {
      return program();
    }
  }

  FallbackJudge judge_;
  std::list<SignedGraph> recent_;  // The last to be used comes first.
};

}  // namespace

std::shared_ptr<Interpreter> load_general_graph(const Program& program, const Device& device, const MlxTarget& mlx,
                                                FallbackJudge judge) {
  if (effects_of(program).calls_autograd)
    throw Error(ExitCode::FailsOnDevice, "the model calls autograd, which MLX cannot do for it",
                "Use --engine libtorch.");
  return std::make_shared<MlxGeneralGraph>(program, device, mlx, std::move(judge));
}

std::unique_ptr<Engine> open_mlx_engine(const Executable& general) {
  const auto* on_mlx = dynamic_cast<const MlxGeneralGraph*>(&general);
  return on_mlx == nullptr ? nullptr : on_mlx->engine();
}

}  // namespace mpsrun
