#include "session/plan_schedule.h"

namespace mpsrun {
namespace {

constexpr int64_t calls_before_plan = 100;
constexpr int64_t calls_before_tuning = 10;

// A declared signature will come again. Its plan waits only until the calls so far make up for the time that it takes.
constexpr int64_t calls_before_declared_plan = 3;
constexpr int64_t calls_for_each_declared_plan = 50;

// Plans share their weights, but each may keep the memory of its intermediate results.
constexpr size_t most_undeclared_plans = 4;
constexpr size_t most_plans = 64;

// Bounds the memory of a batch in which every item has another shape.
constexpr size_t most_signatures_counted = 1000;

}  // namespace

void PlanSchedule::declare(const std::string& of_inputs) {
  if (declared_.size() < most_signatures_counted) declared_.insert(of_inputs);
}

bool PlanSchedule::is_due(const std::string& signature, const std::string& of_inputs) {
  const bool is_declared = declared_.contains(of_inputs);
  const bool has_room = planned_.size() < most_plans && (is_declared || undeclared_plans_ < most_undeclared_plans);
  if (!level_ || !has_room || planned_.contains(signature)) return false;
  if (counts_.size() == most_signatures_counted) counts_.clear();
  const int64_t count = ++counts_[signature];
  const bool is_frequent = count >= (level_ == Optimization::Tune ? calls_before_tuning : calls_before_plan);
  const bool is_earned =
      count >= calls_before_declared_plan && calls_ >= calls_for_each_declared_plan * (std::ssize(planned_) + 1);
  if (!is_frequent && !(is_declared && is_earned)) return false;
  planned_.insert(signature);
  undeclared_plans_ += is_declared ? 0 : 1;
  return true;
}

void PlanSchedule::start_again() {
  counts_.clear();
  planned_.clear();
  undeclared_plans_ = 0;
  calls_ = 0;
}

}  // namespace mpsrun
