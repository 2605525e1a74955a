// Compares what the device gave for an item with what the CPU gives.
#pragma once

#include "commands/batch/check_schedule.h"
#include "commands/context.h"
#include "commands/options.h"

namespace mpsrun {

// How the device came by an item's outputs.
struct DeviceCall {
  Rerun rerun;  // It gives that item's outputs alone, without their padding.
  CallShape shape;
  bool is_group = false;
};

// A step of a carried state.
struct StateChange {
  c10::IValue before;  // On the CPU.
  c10::IValue after;   // On the device. None if the step is yet to be made.
};

class ItemChecker {
 public:
  ItemChecker(LoadedModel& model, CpuReference& reference, const Job& job, bool resets_state, Context& context);

  CheckSchedule& schedule() { return schedule_; }

  // The file as it was saved, for the item without its padding. Throws what is wrong with the item.
  Reference run_on_cpu(const BoundItem& item);

  // The runner's last call, which was for this item alone.
  DeviceCall last_call(const BoundItem& item, const Runner& runner) const;

  // For a call from the saved state. `started` is when a check began that had no turn, and so counts against the time.
  Verdict judge(const BoundItem& item, const Reference& reference, const Runner& runner, const DeviceCall& call,
                std::optional<double> started);

  // For a call from a carried state. The CPU starts from the device's state, and the next state is compared too.
  Verdict judge_step(const BoundItem& item, const StateChange& change, const Runner& runner, const CallShape& shape,
                     std::optional<double> started);

  // Puts the verdict into the report, and throws Mismatch if it is one.
  void conclude(BoundItem& item, const Verdict& verdict);

 private:
  Rerun in_pieces(Rerun rerun, const std::vector<Stack>& pieces) const;
  Verdict judge_in_time(const BoundItem& item, Evidence evidence, const Runner& runner, const CallShape& shape,
                        const std::optional<DeviceCall>& cheaper, std::optional<double> started);

  LoadedModel& model_;
  const Job& job_;
  bool resets_state_;
  Context& context_;
  CpuReference& reference_;
  CheckSchedule schedule_;
  NoiseMemory noise_memory_;
};

}  // namespace mpsrun
