// One of the two models of `compare`, under its own flags.
#pragma once

#include "commands/batch/item_binder.h"
#include "commands/first_steps.h"
#include "session/session.h"
#include "tasks/answerer.h"

namespace mpsrun {

struct OpenedSide {
  const Job& job;
  SharedDevice device;
  LoadedModel model;
};

OpenedSide open_side(const Job& job, Context& context);
ComparedModel describe_side(const Job& job, const Device& device, const LoadedModel& model);

class ComparedSide {
 public:
  ComparedSide(OpenedSide& side, Context& context);

  // It leaves the first parameter to the items, so a whole call does without it.
  ItemBinder& binder() { return binder_ ? *binder_ : binder_.emplace(model_, job_, *device_); }

  // Throws what is wrong with the item.
  Call bind(const Item& item);

  // From the saved state, without the outputs that --ignore-output names.
  Leaves run(const Stack& inputs);

  struct Whole {
    Leaves outputs;
    std::optional<std::string> transcript{};
  };

  // The same, with all windows of a long recording.
  Whole run_whole(const Call& whole, bool keeps_scores);

  // What is compared of them: under --classes, the probabilities of those.
  Leaves judged(const Leaves& outputs, const Prepared& inputs);

  bool has_right_label(const Leaves& outputs, const Prepared& inputs, const std::string& label);

  // Of the first call that ran, through what gave its outputs. Nothing if none ran, or the device is emulated.
  std::optional<TimedCall> timed_call();

  std::vector<PlanUse> plan_uses() const;

  ComparedModel describe() const { return describe_side(job_, *device_, model_); }

 private:
  const Answerer& ranker();
  Leaves call(const Stack& inputs);
  Leaves without_ignored(Leaves outputs) const;

  const Job& job_;
  Context& context_;
  SharedDevice device_;
  LoadedModel& model_;
  std::optional<ItemBinder> binder_;
  std::optional<Answerer> transcriber_;
  std::optional<Answerer> ranker_;
  Session session_;
  bool has_run_ = false;
};

}  // namespace mpsrun
