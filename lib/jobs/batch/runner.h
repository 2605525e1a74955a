// Runs items on the device, one at a time, and checks some of them against the CPU.
#pragma once

#include "jobs/batch/work.h"
#include "jobs/deployment.h"
#include "jobs/reference.h"
#include "measure/compare.h"

namespace mpsrun {

class ItemRunner {
 public:
  ItemRunner(Subject& subject, const Device& device, Progress& progress);

  // Leaves the outputs or an error in `work`. Throws BadInput if a flag names an output that the first item lacks.
  void run(Work& work);

  // One call from the saved state, for items that have run alone before. Throws what the device throws.
  Leaves run_joined(const Stack& inputs);

  // Checks outputs that came from a group, if it is this item's turn.
  void check_if_due(Work& work);

  // Whether two results for one item agree.
  bool agree(const Leaves& a, const Leaves& b) const;

 private:
  bool is_due(const Work& work);
  Reference run_on_cpu(const Work& work);
  Leaves run_on_device(const Work& work);
  void deploy_for(const Stack& inputs);
  bool is_deployed_for(const Stack& inputs);
  Leaves call(const Stack& inputs);
  void compare(Work& work, const Reference& reference);
  Leaves of_pieces(const Work& work, const std::function<Leaves(const Stack&)>& run_piece) const;

  Subject& subject_;
  const Job& job_;
  const Device& device_;
  Progress& progress_;
  Program tuned_;
  bool stateful_;
  bool carries_state_;
  std::optional<torch::jit::Module> reference_module_;
  std::unique_ptr<Deployment> deployment_;
  std::set<std::string> suited_forms_;
  std::map<std::string, int64_t> calls_of_form_;
  std::map<std::string, Error> refused_forms_;
  int64_t seen_ = 0;
  bool has_seen_outputs_ = false;
  bool has_differed_ = false;
};

}  // namespace mpsrun
