#include "engine/mlx/module/compiled_trace.h"

#include <mlx/compile.h>
#include <mlx/transforms.h>

#include <algorithm>
#include <cstdlib>

#include "engine/mlx/module/bundles.h"
#include "engine/mlx/module/device_arrays.h"
#include "engine/mlx/module/devices.h"
#include "engine/mlx/module/handlers.h"
#include "engine/mlx/module/pacing.h"
#include "engine/mlx/module/pending_checks.h"
#include "engine/mlx/module/view_chains.h"

namespace mpsrun::lowering {
namespace {

bool is_updated_input(const Array& array) {
  if (!is_update(array)) return false;
  const Array& updated = array.inputs().front();
  return updated.has_primitive() ? is_updated_input(updated) : updated.status() == Array::Status::unscheduled;
}

// Most models end in a product, and inputs are in that order.
Array in_row_major_order(const Array& array) {
  return is_product(array) || is_updated_input(array) ? array : mx::contiguous(array);
}

// A Metal kernel takes 31 buffers, of which a fused one needs 3 for itself. MLX finds that out only as it evaluates.
bool has_too_many_buffers(const Array& operation) {
  constexpr size_t most_operands = 28;
  return maker_of(operation).starts_with("Compiled") &&
         operation.inputs().size() + operation.outputs().size() > most_operands;
}

void require_row_major_order(const Arrays& results) {
  if (!std::ranges::all_of(results, [](const Array& result) { return result.flags().row_contiguous; }))
    throw std::logic_error("MLX gave a result that is not in row-major order");
}

struct Recording {
  Tape tape;
  int64_t primitives = 0;
};

// After an assumption has failed, it is tried again, each time after a longer pause.
class Retries {
 public:
  void note_call() { ++calls_since_failure_; }
  bool is_due() const { return calls_since_failure_ >= pause_; }

  void note_failure() {
    calls_since_failure_ = 0;
    pause_ = std::clamp(2 * pause_, 1, longest_pause);
  }

 private:
  static constexpr int longest_pause = 256;
  int pause_ = 0;  // In calls.
  int64_t calls_since_failure_ = 0;
};

class CompiledTrace : public Function {
 public:
  // A call that has given its inputs away cannot be repeated, so it assumes nothing.
  CompiledTrace(Trace trace, Target target)
      : trace_(std::move(trace)), target_(target), first_choice_(record(waits())) {}

  std::optional<Violation> check(const std::vector<const void*>& inputs) const override {
    for (const IndexBounds& bounds : index_bounds_) {
      if (!is_within(bounds, trace_.inputs[bounds.input], inputs[bounds.input])) return bounds.violation;
    }
    return std::nullopt;
  }

  Evaluation run(std::vector<ArrayHandle> inputs) override {
    use(target_);
    Arrays arrays;
    std::ranges::transform(inputs, std::back_inserter(arrays), array_behind);
    inputs.clear();
    Evaluation evaluation;
    Arrays results = waits() ? results_for(arrays) : start(std::move(arrays), evaluation);
    for (size_t i = 0; i < violations_.size() && !evaluation.violation; ++i) {
      Array& holds = results[trace_.outputs.size() + i];
      if (!waits()) check_later(holds, violations_[i]);
      if (waits() && !holds.item<bool>()) evaluation.violation = violations_[i];
    }
    for (size_t i = 0; i < trace_.outputs.size(); ++i) evaluation.outputs.push_back(handle_of(results[i], target_));
    return evaluation;
  }

  int64_t primitives() const override { return primitives_; }

 private:
  bool waits() const { return trace_.donations.empty() && !target_.never_waits; }

  Arrays start(Arrays arrays, Evaluation& evaluation) {
    std::vector<const void*> donated;
    donated.reserve(trace_.donations.size());
    for (const Donation& donation : trace_.donations) donated.push_back(arrays[donation.input].data_shared_ptr().get());
    primitives_ = first_choice_.primitives;
    has_unfinished_work() = true;
    Arrays results = start_paced(first_choice_.tape, std::move(arrays), target_);
    require_row_major_order(results);
    for (size_t i = 0; i < donated.size(); ++i) {
      const Array& updated = results[trace_.donations[i].output];
      if (updated.data_shared_ptr().get() != donated[i])
        evaluation.undonated_bytes += static_cast<int64_t>(updated.nbytes());
    }
    return results;
  }

  Arrays results_for(const Arrays& arrays) {
    retries_.note_call();
    if (retries_.is_due()) {
      Arrays results = evaluate(first_choice_, arrays);
      if (assumptions_hold(results)) return results;
      retries_.note_failure();
    }
    if (!careful_) careful_ = record(false);
    return evaluate(*careful_, arrays);
  }

  Arrays evaluate(const Recording& recording, const Arrays& arrays) {
    primitives_ = recording.primitives;
    Arrays results = recording.tape.replay(arrays);
    wait_for(results, target_);
    require_row_major_order(results);
    return results;
  }

  bool assumptions_hold(const Arrays& results) const {
    const auto first = results.begin() + std::ssize(trace_.outputs) + std::ssize(violations_);
    return std::all_of(first, results.end(), [](const Array& holds) { return holds.item<bool>(); });
  }

  Recording record(bool may_assume) {
    use(target_);
    Arrays inputs;
    for (const Tensor& input : trace_.inputs) inputs.push_back(placeholder_for(input));
    const auto results_when = [&](bool fuses) {
      mx::set_compile_mode(fuses ? mx::CompileMode::enabled : mx::CompileMode::no_fuse);
      return mx::compile(std::function([&](const Arrays& tracers) { return lower(tracers, may_assume); }))(inputs);
    };
    // On a CPU, fusion runs a C++ compiler for each new kernel. MLX's own variable would be overruled otherwise.
    Arrays results = results_when(!target_.is_emulated && std::getenv("MLX_DISABLE_COMPILE") == nullptr);
    if (std::ranges::any_of(primitives_towards(results), has_too_many_buffers)) results = results_when(false);
    shorten_view_chains(results);
    const Arrays operations = primitives_after_folding(inputs, results);
    // A stretch cannot end inside a bundle.
    const size_t most_bytes = waits() ? SIZE_MAX : bytes_of_stretch();
    return {target_.bundles_primitives ? tape_of_bundles(inputs, operations, results, target_, most_bytes)
                                       : Tape(inputs, operations, results),
            std::ranges::count_if(operations, std::not_fn(is_view))};
  }

  // The outputs, and then whether each requirement and each assumption holds.
  Arrays lower(const Arrays& inputs, bool may_assume) {
    Scope scope{.constants = constants_, .target = target_, .readers = Readers(trace_), .inputs = inputs};
    scope.may_assume = may_assume;
    for (size_t i = 0; i < trace_.inputs.size(); ++i) {
      scope.tensors.emplace(trace_.inputs[i].id, Lowered{inputs[i]});
      if (!trace_.inputs[i].is_on_host) scope.inputs[i] = placeholder_for(trace_.inputs[i]);
    }
    for (const Operation& operation : trace_.operations) lower_operation(operation, scope);
    Arrays results;
    for (const Tensor& output : trace_.outputs)
      results.push_back(in_row_major_order(scope.tensors.at(output.id).array));
    index_bounds_ = scope.index_bounds;
    violations_.clear();
    for (const auto& [holds, violation] : scope.requirements) {
      results.push_back(holds);
      violations_.push_back(violation);
    }
    if (!may_assume) return results;
    for (const Assumption& assumption : scope.assumptions) results.push_back(assumption.holds);
    return results;
  }

  Trace trace_;
  Target target_;
  Constants constants_{false};
  std::vector<IndexBounds> index_bounds_;
  std::vector<Violation> violations_;
  Recording first_choice_;  // After those that recording it uses.
  std::optional<Recording> careful_;
  Retries retries_;
  int64_t primitives_ = 0;  // Of the last call.
};

}  // namespace

std::unique_ptr<Function> compile_trace(Trace trace, Target target) {
  return std::make_unique<CompiledTrace>(std::move(trace), target);
}

}  // namespace mpsrun::lowering
