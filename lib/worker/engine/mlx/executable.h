// A model on MLX. Its inputs, results and state are MLX's arrays, and stay there from one call to the next.
#pragma once

#include "engine/mlx/region_graph.h"

namespace mpsrun {

class MlxExecutable : public Interpreter {
 public:
  MlxExecutable(const Program& program, const Device& device, Effects effects, Guards guards, const MlxTarget& mlx)
      : Interpreter(program, device, effects, std::move(guards)), mlx_(mlx) {}

  Stack upload(const Stack& inputs) const override;
  void reset_state() override;
  bool has_incomplete_state() const override { return has_incomplete_state_; }
  std::vector<CallPart> parts_of_last_call() const override { return parts_; }
  std::optional<Traffic> traffic_of_last_call() const override { return traffic_; }

 protected:
  const MlxTarget& mlx() const { return mlx_; }

  // The stack holds `self` and the inputs.
  virtual RegionGraph& regions_for(const Stack& stack) = 0;

  // After a call has failed before its stores. The state is as it was, or as a second try would make it again.
  virtual void repeat_in_the_models_order(const Stack& /*stack*/) {}

  void run_regions(RegionGraph& regions, Stack& stack);
  void run_graph(Stack& stack) override;
  void store(const std::vector<at::Tensor>& pairs) override;

 private:
  void run_on_host_tensors(RegionGraph& regions, Stack& stack);

  MlxTarget mlx_;
  std::vector<CallPart> parts_;
  Traffic traffic_;
  bool has_incomplete_state_ = false;
};

}  // namespace mpsrun
