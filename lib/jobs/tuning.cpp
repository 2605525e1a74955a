#include "jobs/tuning.h"

#include "base/clock.h"
#include "base/text.h"
#include "measure/steady.h"
#include "model/source.h"
#include "protocol/statistics.h"

namespace mpsrun {
namespace {

// Merging and packing keep a second copy of weights. A model this large does not wait for dispatches anyway.
constexpr size_t most_copied_bytes = size_t{512} << 20U;

// A candidate must win by more than noise.
constexpr double least_gain = 1.02;
constexpr int duel_rounds = 5;
constexpr double duel_round_ms = 30;

size_t constant_bytes(Graph& graph) {
  size_t bytes = 0;
  for (const Node* node : graph.nodes()) {
    const auto constant = constant_tensor(*node);
    if (constant) bytes += constant->numel() * constant->element_size();
  }
  return bytes;
}

// Values that are as valid as these: the same ones in another order, and floats a little smaller.
Stack other_inputs(const Stack& inputs) {
  Stack moved = map_tensors(inputs, [](const at::Tensor& tensor) {
    const at::Tensor rolled = tensor.flatten().roll(1).reshape(tensor.sizes());
    return tensor.is_floating_point() ? rolled.mul(0.75) : rolled;
  });
  if (!std::ranges::equal(tensors_in(moved), tensors_in(inputs), &at::Tensor::equal)) return moved;
  return map_tensors(inputs, [](const at::Tensor& tensor) { return tensor.eq(0).to(tensor.scalar_type()); });
}

class Tuner {
 public:
  Tuner(const Job& job, const Tuning& tuning, PlanInfo& info)
      : job_(job),
        tuning_(tuning),
        device_(tuning.general.device()),
        info_(info),
        start_ms_(now_milliseconds()),
        specialized_(specialize(tuning.placed, device_, tuning.inputs)) {
    info.operators_before = specialized_.operators_before;
  }

  std::optional<Plan> run() {
    const bool may_copy = constant_bytes(*tuning_.placed.graph) <= most_copied_bytes;
    recipe_ = {.attention = true,
               .projections = may_copy,
               .vendor_kernels = may_copy && !job_.portable && device_.vendor_kernels() == VendorKernels::OneDnn,
               .replay = !job_.portable};
    best_ = build(recipe_);
    if (!best_) best_ = build(recipe_ = {});
    if (job_.optimize == Optimization::Tune && !device_.info().emulated) search();
    return std::move(best_);
  }

 private:
  std::string disagreement(Executable& executable, const Stack& inputs, const Leaves& wanted) const {
    for (const LeafComparison& leaf : compare_leaves(executable.run(inputs, job_.seed), wanted, tuning_.criteria)) {
      if (leaf.status == Status::Mismatch) return concat(leaf.name, " differs: ", leaf.message);
    }
    return {};
  }

  // A second input shows what a plan has wrongly kept of the first.
  std::string fault_of(Plan& plan) {
    if (std::string fault = disagreement(*plan.executable, tuning_.inputs, tuning_.wanted); !fault.empty())
      return fault;
    const Stack other = other_inputs(tuning_.inputs);
    if (!other_outputs_) other_outputs_ = tuning_.general.run(other, job_.seed);
    const std::string fault = disagreement(*plan.executable, other, *other_outputs_);
    return fault.empty() ? fault : "for a second input, " + fault;
  }

  std::optional<Plan> build(const Recipe& recipe) {
    Candidate candidate;
    std::optional<Plan> plan;
    try {
      plan = make_plan(specialized_, recipe, device_, tuning_.inputs);
      if (std::ranges::count(info_.candidates, plan->steps, &Candidate::steps) > 0) return std::nullopt;
      candidate.steps = plan->steps;
      candidate.dropped = fault_of(*plan);
    } catch (const std::exception& error) {
      candidate.dropped = explain_exception(error).message;
    }
    info_.candidates.push_back(candidate);
    return candidate.dropped.empty() ? std::move(plan) : std::nullopt;
  }

  // In alternating rounds, so that a busy moment harms both.
  bool beats_best(Executable& challenger, const std::vector<std::string>& steps) {
    const std::array calls{steady_call(challenger, tuning_.inputs),
                           steady_call(best_ ? *best_->executable : tuning_.general, tuning_.inputs)};
    std::array<std::vector<double>, 2> medians;
    for (int i = 0; i < 2 * duel_rounds && (i < 2 || i % 2 == 1 || has_time()); ++i)
      medians.at(i % 2).push_back(quantile(sample_times(calls.at(i % 2), std::nullopt, 2, duel_round_ms), 0.5));
    for (Candidate& candidate : info_.candidates) {
      if (candidate.steps == steps) candidate.median_ms = quantile(medians[0], 0.5);
      if (best_ && candidate.steps == best_->steps) candidate.median_ms = quantile(medians[1], 0.5);
    }
    return quantile(medians[0], 0.5) * least_gain < quantile(medians[1], 0.5);
  }

  bool has_time() const { return now_milliseconds() - start_ms_ < job_.tune_seconds * 1000; }

  // One choice at a time, the likeliest gain first.
  void search() {
    device_.search_for_kernels(!job_.portable);
    for (const auto choice :
         {&Recipe::channels_last, &Recipe::vendor_kernels, &Recipe::attention, &Recipe::projections}) {
      if (!has_time() || (job_.portable && choice == &Recipe::vendor_kernels)) continue;
      Recipe recipe = recipe_;
      recipe.*choice = !(recipe.*choice);
      std::optional<Plan> plan = build(recipe);
      if (!plan || !beats_best(*plan->executable, plan->steps)) continue;
      best_ = std::move(plan);
      recipe_ = recipe;
    }
    device_.search_for_kernels(false);
    if (!best_ || !has_time()) return;
    info_.candidates.emplace_back();
    if (beats_best(tuning_.general, {})) best_.reset();
  }

  const Job& job_;
  const Tuning& tuning_;
  const Device& device_;
  PlanInfo& info_;
  double start_ms_;
  Specialized specialized_;
  std::optional<Leaves> other_outputs_;
  Recipe recipe_;
  std::optional<Plan> best_;
};

}  // namespace

Choice choose_plan(const Job& job, const Tuning& tuning, const Progress& progress) {
  const Effects& effects = tuning.general.effects();
  if (job.optimize == Optimization::Off || effects.keeps_state || effects.calls_autograd) return {};
  progress.send({Stage::Plan});
  Choice choice;
  PlanInfo info;
  info.seconds =
      time_once([&] {
        try {
          choice.plan = Tuner(job, tuning, info).run();
        } catch (const std::exception& error) {
          info.candidates.push_back({.steps = {"fixed shapes"}, .dropped = explain_exception(error).message});
        }
      }) /
      1000;
  if (choice.plan) std::tie(info.steps, info.operators_after) = std::pair(choice.plan->steps, choice.plan->operators);
  choice.info = info;
  return choice;
}

}  // namespace mpsrun
