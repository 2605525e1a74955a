#include "engine/mlx/module/step_groups.h"

#include <mlx/primitives.h>

#include <unordered_map>
#include <unordered_set>

#include "engine/mlx/module/devices.h"

namespace mpsrun::lowering {
namespace {

using Buffers = std::vector<std::shared_ptr<Array::Data>>;

// Its last output is empty, and holds the buffers of the steps. MLX keeps each output until the device has finished.
class StepGroup : public mx::Primitive {
 public:
  StepGroup(mx::Stream stream, Tape tape) : Primitive(stream), tape_(std::move(tape)) {}

  const char* name() const override { return "StepGroup"; }
  void eval_cpu(const Arrays& inputs, Arrays& outputs) override { evaluate(&Primitive::eval_cpu, inputs, outputs); }
  void eval_gpu(const Arrays& inputs, Arrays& outputs) override { evaluate(&Primitive::eval_gpu, inputs, outputs); }

 private:
  using Evaluation = void (Primitive::*)(const Arrays&, Arrays&);

  void evaluate(Evaluation evaluation, const Arrays& inputs, Arrays& outputs) {
    Buffers in_use;
    const Arrays results = tape_.replay(inputs, [&](Arrays& made) { evaluate_step(evaluation, made, in_use); });
    for (size_t i = 0; i < results.size(); ++i) outputs[i].copy_shared_buffer(results[i]);
    outputs.back().set_data({mx::allocator::Buffer(nullptr), [held = std::move(in_use)](mx::allocator::Buffer) {}});
  }

  void evaluate_step(Evaluation evaluation, Arrays& outputs, Buffers& in_use) {
    Array& step = outputs.front();
    try {
      (step.primitive().*evaluation)(step.inputs(), outputs);
    } catch (...) {
      // The device may still use the buffers of earlier steps.
      mx::synchronize(stream());
      throw;
    }
    for (const Array& input : step.inputs()) {
      if (input.data_shared_ptr() != step.data_shared_ptr()) in_use.push_back(input.data_shared_ptr());
    }
    for (const Array& output : outputs) {
      output.set_status(Array::Status::evaluated);
      // One of several may have no reader to hold it.
      if (outputs.size() > 1) in_use.push_back(output.data_shared_ptr());
    }
    step.detach();
  }

  Tape tape_;
};

struct GroupLimits {
  size_t steps;
  size_t bytes;  // Of its results, none of which is freed before its end.
};

// Metal starts on a group only once it is whole, so there it is smaller than one of MLX's own command buffers.
GroupLimits limits_on(Target target) {
  return is_cuda(target) ? GroupLimits{512, size_t{256} << 20} : GroupLimits{16, size_t{32} << 20};
}

std::vector<Arrays> cut_into_groups(const Arrays& steps, GroupLimits limits) {
  std::vector<Arrays> groups;
  size_t bytes = 0;
  for (const Array& step : steps) {
    if (groups.empty() || groups.back().size() == limits.steps || bytes >= limits.bytes) {
      groups.emplace_back();
      bytes = 0;
    }
    groups.back().push_back(step);
    for (const Array& output : step.outputs()) bytes += is_view(step) ? 0 : output.nbytes();
  }
  return groups;
}

// Builds a second graph, with one step for each group of the first.
class Grouper {
 public:
  Grouper(const Arrays& inputs, const std::vector<Arrays>& groups, const Arrays& results) {
    for (const Array& input : inputs) counterparts_.emplace(input.id(), input);
    for (size_t i = 0; i < groups.size(); ++i) {
      for (const Array& step : groups[i]) {
        for (const Array& input : step.inputs()) last_readers_[input.id()] = i;
      }
    }
    for (const Array& result : results) last_readers_[result.id()] = groups.size();
    for (const Arrays& group : groups) add(group);
  }

  const Arrays& steps() const { return steps_; }

  // A constant stands for itself.
  Arrays counterparts_of(Arrays arrays) const {
    for (Array& array : arrays) {
      if (const auto found = counterparts_.find(array.id()); found != counterparts_.end()) array = found->second;
    }
    return arrays;
  }

 private:
  void add(const Arrays& group) {
    const Arrays inputs = inputs_of(group);
    const Arrays results = results_of(group);
    std::vector<mx::Shape> shapes;
    std::vector<mx::Dtype> dtypes;
    for (const Array& result : results) {
      shapes.push_back(result.shape());
      dtypes.push_back(result.dtype());
    }
    shapes.push_back({0});
    dtypes.push_back(mx::uint8);
    const auto primitive = std::make_shared<StepGroup>(group[0].primitive().stream(), Tape(inputs, group, results));
    const Arrays outputs = Array::make_arrays(shapes, dtypes, primitive, counterparts_of(inputs));
    for (size_t i = 0; i < results.size(); ++i) counterparts_.emplace(results[i].id(), outputs[i]);
    steps_.push_back(outputs.front());
  }

  Arrays inputs_of(const Arrays& group) const {
    Arrays inputs;
    std::unordered_set<uintptr_t> seen;
    for (const Array& step : group) {
      for (const Array& input : step.inputs()) {
        if (counterparts_.contains(input.id()) && seen.insert(input.id()).second) inputs.push_back(input);
      }
    }
    return inputs;
  }

  Arrays results_of(const Arrays& group) const {
    Arrays results;
    for (const Array& step : group) {
      for (const Array& output : step.outputs()) {
        const auto reader = last_readers_.find(output.id());
        if (reader != last_readers_.end() && reader->second > steps_.size()) results.push_back(output);
      }
    }
    return results;
  }

  std::unordered_map<uintptr_t, size_t> last_readers_;  // The number of the last group that reads each array.
  std::unordered_map<uintptr_t, Array> counterparts_;   // Of the inputs, and of the results of the groups so far.
  Arrays steps_;
};

}  // namespace

Tape tape_of_groups(const Arrays& inputs, const Arrays& steps, const Arrays& results, Target target) {
  const Grouper grouper(inputs, cut_into_groups(steps, limits_on(target)), results);
  return {inputs, grouper.steps(), grouper.counterparts_of(results)};
}

}  // namespace mpsrun::lowering
