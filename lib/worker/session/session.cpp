#include "session/session.h"

#include "base/text.h"
#include "device/transfer.h"
#include "graph/adapt/support/static_check.h"
#include "graph/runtime/exceptions.h"

namespace mpsrun {
namespace {

// Bounds the memory of a batch in which every item has another shape.
constexpr size_t most_signatures_remembered = 1000;

// A plan may return a part of its state where the model returns a copy. On MLX a result is an array of its own.
Stack apart_from(const State& state, const Stack& uploaded) {
  std::set<const void*> storages;
  for (const at::Tensor& tensor : tensors_in(state.module)) storages.insert(storage_of(tensor));
  return map_tensors(uploaded, [&](const at::Tensor& tensor) {
    return !tensor.is_meta() && storages.contains(storage_of(tensor)) ? tensor.clone() : tensor;
  });
}

}  // namespace

Session::Session(const LoadedModel& model, Program frozen, const Device& device, SessionOptions options,
                 const Progress& progress)
    : model_(model),
      frozen_(std::move(frozen)),
      device_(device),
      options_(std::move(options)),
      progress_(&progress),
      has_branches_(has_branches(frozen_)),
      has_silent_limit_in_branch_(options_.serves_items && has_silent_limit_in_branch(frozen_, device)),
      schedule_(options_.serves_items ? std::optional(options_.plans.level) : std::nullopt) {
  if (!options_.adapt.weights) options_.adapt.weights = std::make_shared<WeightStore>(device);
}

bool Session::is_adapted_for(const Stack& inputs) {
  const std::string signature = call_signature(inputs, false);
  if (suited_signatures_.contains(signature) && !has_silent_limit_in_branch_) return true;
  if (!runner_ || !runner_->adapted().suits(inputs)) return false;
  if (suited_signatures_.size() == most_signatures_remembered) suited_signatures_.clear();
  suited_signatures_.insert(signature);
  return true;
}

void Session::adapt_for(const Stack& inputs, const State& state) {
  if (!state.is_saved())
    throw Error(ExitCode::FailsOnDevice,
                "it needs another fallback than the first item, which would lose the carried state",
                "Name the operator with --cpu-op.");
  const std::string signature = call_signature(inputs);
  if (refused_signatures_.contains(signature)) throw Error(refused_signatures_.at(signature));
  progress_->enter(Stage::Device, findings_);
  std::optional<AdaptedModel> adapted;
  try {
    adapted = adapt(model_, frozen_, inputs, device_, options_.adapt, *progress_);
  } catch (const Error& error) {
    add_new(findings_, findings_of(error));
    // Where there are branches, the next call of this signature may not meet what was refused.
    if (!runner_ && !has_branches_ && refused_signatures_.size() < most_signatures_remembered)
      refused_signatures_.emplace(signature, error);
    throw;
  }
  model_.file().require_unchanged();
  const size_t fallbacks_before = runner_ ? runner_->adapted().support.constraints.on_host.size() : 0;
  const size_t casts_before = runner_ ? runner_->adapted().casts.size() : size_t{!options_.adapt.dtype.empty()};
  if (adapted->support.constraints.on_host.size() > fallbacks_before || adapted->casts.size() > casts_before)
    options_.adapt.earlier_inputs.push_back(inputs);
  add_new(findings_, adapted->findings);
  earlier_uses_ = plan_uses();
  first_call_ = std::exchange(adapted->first_call, {});
  runner_ = std::make_unique<Runner>(std::move(*adapted), options_.plans, *progress_);
  options_.adapt.weights->release_unused();
  ++adaptations_;
  suited_signatures_ = {call_signature(inputs, false)};
  schedule_.start_again();
  if (options_.serves_items) progress_->log("adapted the model for an item");
  if (example_) runner_->make_plan(*example_);
  rest();
}

void Session::serve(const CallRequest& request, State& state, const Runner::Finish& finish) {
  const bool had_plan_info = runner_->has_plan_info();
  runner_->call(request, state, schedule_, finish);
  if (runner_->has_plan_info() != had_plan_info) rest();
}

Leaves Session::call_and_wait(const CallRequest& request, State& state) {
  Leaves outputs;
  serve(request, state, [&](const c10::IValue& result) {
    outputs = leaves_of(result);
    device_.synchronize();  // Copying the outputs back waits for the device, but does not ask whether it failed.
  });
  model_.file().require_unchanged();
  return outputs;
}

bool Session::runs_on_cpu(const std::vector<Stack>& pieces, uint64_t seed) const {
  Rerun on_cpu = runner_->rerun_on_cpu({}, seed);
  on_cpu.pieces = pieces;
  try {
    on_cpu.run();
    return true;
  } catch (const std::exception&) {
    return false;
  }
}

std::vector<Leaves> Session::call(const std::vector<Stack>& pieces, uint64_t seed, State& state, Route route) {
  for (const Stack& piece : pieces) {
    if (!is_adapted_for(piece)) adapt_for(piece, state);
  }
  const bool may_start_again = state.is_saved();
  std::set<size_t> adapted_for;
  std::vector<Leaves> results;
  while (results.size() < pieces.size()) {
    if (results.empty()) paths_.clear();
    const size_t next = results.size();
    try {
      results.push_back(call_and_wait({pieces[next], seed + next, route}, state));
      paths_.insert(runner_->paths_of_last_call().begin(), runner_->paths_of_last_call().end());
    } catch (const Error&) {
      throw;
    } catch (const std::exception& error) {
      // Its values may take a branch with an operator that the device refuses.
      const bool may_need_fallback = may_start_again && !is_out_of_memory(error) && adapted_for.insert(next).second;
      if (!may_need_fallback || !runs_on_cpu(pieces, seed)) throw device_failure(error, device_);
      progress_->log(error.what());
      adapt_for(pieces[next]);
      state = {};
      results.clear();
    }
  }
  return results;
}

Leaves Session::call(const Stack& inputs, uint64_t seed, Route route) {
  State state;
  return std::move(call(std::vector<Stack>(1, inputs), seed, state, route).front());
}

Leaves Session::call_as_adapted(const Stack& inputs, uint64_t seed) {
  State state;
  return call_and_wait({inputs, seed}, state);
}

Stack Session::upload(const Stack& inputs) {
  if (!runner_) adapt_for(inputs);
  return runner_->adapted().general->upload(runner_->adapted().cast_inputs(inputs));
}

c10::IValue Session::start(const Stack& uploaded, uint64_t seed, State& state) {
  if (!suited_signatures_.contains(call_signature(uploaded, false)) || has_silent_limit_in_branch_) {
    const Stack on_host = copy_to_host(uploaded);
    if (!is_adapted_for(on_host)) adapt_for(on_host, state);
  }
  c10::IValue started;
  serve({.inputs = apart_from(state, uploaded), .seed = seed, .is_uploaded = true}, state,
        [&](const c10::IValue& result) { started = result; });
  return started;
}

void Session::wait(State& state) {
  try {
    device_.synchronize();
  } catch (const std::exception&) {
    state.is_lost = !state.is_saved();
    throw;
  }
  model_.file().require_unchanged();
}

void Session::plan_for(const Call& example) {
  if (!is_adapted_for(example.inputs)) adapt_for(example.inputs);
  example_ = example;
  runner_->make_plan(example);
  rest();
}

JudgedCall Session::settle(JudgedCall judged, const std::function<JudgedCall()>& repeat_plainly, bool was_grouped) {
  model_.file().require_unchanged();
  if (!judged.verdict.differs() || (!was_grouped && !runner_->has_plans())) return judged;
  JudgedCall plain = repeat_plainly();
  // Ties can be told only in a call of its own.
  const bool was_tie = plain.verdict.has(FindingKind::Tie) && agree(judged.outputs, plain.outputs);
  plain.blames_shortcut = !plain.verdict.differs() && !was_tie;
  if (plain.blames_shortcut && runner_->has_plans()) give_up_plans(judged.verdict.comparison);
  return plain;
}

void Session::give_up_plans(const Comparison& comparison) {
  options_.plans.level = Optimization::Off;
  if (!options_.serves_items) {
    const auto leaf = std::ranges::find(comparison.outputs, Status::Mismatch, &LeafComparison::status);
    runner_->reject_plan(concat(leaf->name, " differs: ", leaf->message));
    return;
  }
  runner_->drop_plans();
  add_new(findings_, {{.kind = FindingKind::PlanAbandoned,
                       .severity = Severity::Warning,
                       .message = "the model now runs without a plan, since an item matched the CPU only without one",
                       .hint = "Not every earlier item was checked. --optimize off makes no plan."}});
}

bool Session::agree(const Leaves& a, const Leaves& b) const {
  return overall_status(compare_leaves(a, b, runner_->criteria())) != Status::Mismatch;
}

// A foreign device meets its fallbacks only as it runs.
Findings Session::take_findings() {
  if (runner_) add_new(findings_, *runner_->adapted().later_fallbacks);
  return std::exchange(findings_, {});
}

std::vector<PlanUse> Session::plan_uses() const {
  std::vector<PlanUse> uses = earlier_uses_;
  if (runner_) std::ranges::copy(runner_->plan_uses(), std::back_inserter(uses));
  return uses;
}

void Session::report_to(const Progress& progress) {
  progress_ = &progress;
  if (runner_) runner_->report_to(progress);
}

// Between items, a crash is blamed on those that are under way.
void Session::rest() const {
  if (options_.serves_items) progress_->enter(Stage::Items, findings_);
}

}  // namespace mpsrun
