// A program of a language model on one device. Each shape of call gets a plan at once, and its caller checks the
// results.
#pragma once

#include "session/session.h"

namespace mpsrun {

class LoopProgram {
 public:
  using Key = std::vector<int64_t>;  // Equal for calls of one shape.

  // The model and the device must outlive it.
  LoopProgram(const LoadedModel& model, const Program& frozen, const Device& device, SessionOptions options,
              const Progress& progress);

  // For inputs on the CPU, as the file takes them. A new adaptation ends all plans. Throws FailsOnDevice.
  void adapt_for(const Stack& inputs);

  // These need an adaptation.
  const Runner& runner() const { return session_.runner(); }
  const AdaptedModel& adapted() const { return runner().adapted(); }

  bool has_made(const Key& key) const { return plans_.contains(key); }
  bool has_plans() const { return runs_plans_; }
  std::optional<Plan> plan_of(const Key& key) const { return has_made(key) ? plans_.at(key) : std::nullopt; }

  // With inputs on the device, where the result stays. It waits only for the first call of a shape, which makes the
  // plan.
  c10::IValue call(const Key& key, Stack uploaded);

  // Throws if any work has failed.
  void wait();

  // With inputs on the CPU.
  Rerun rerun_of(const Key& key, const Stack& inputs, Route route) const;

  Findings take_findings();

 private:
  std::optional<Plan> try_plan(const Stack& uploaded);

  Session session_;
  const Progress& progress_;
  std::map<Key, std::optional<Plan>> plans_;  // None where the general graph serves.
  bool runs_plans_ = false;
  Findings findings_;
};

}  // namespace mpsrun
