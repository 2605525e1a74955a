// Decides when a call signature gets a plan, which takes several calls' time to make. It counts calls and not seconds,
// so that a batch gives the same bits each time.
#pragma once

#include <map>
#include <set>
#include <string>

#include "protocol/options.h"

namespace mpsrun {

class PlanSchedule {
 public:
  // Without a level, no call makes a plan.
  explicit PlanSchedule(std::optional<Optimization> level) : level_(level) {}

  // The caller keeps to a few signatures of inputs, of which this is one.
  void declare(const std::string& of_inputs);

  // Asked for each call that has no plan, with its signature and that of its inputs alone. True only once for each.
  bool is_due(const std::string& signature, const std::string& of_inputs);
  void note_call() { ++calls_; }

  // The plans are gone.
  void start_again();

 private:
  std::optional<Optimization> level_;
  std::set<std::string> declared_;
  std::map<std::string, int64_t> counts_;
  std::set<std::string> planned_;
  size_t undeclared_plans_ = 0;
  int64_t calls_ = 0;
};

}  // namespace mpsrun
