#include "commands/batch/check_schedule.h"

#include "base/clock.h"

namespace mpsrun {
namespace {

constexpr int64_t first_items_checked = 3;
constexpr int64_t first_items_followed = 16;

// With the first check of kernels, which comes on top, it should stay within a tenth.
constexpr double share_for_new_shapes = 0.07;
constexpr double least_seconds_for_new_shapes = 0.1;

constexpr size_t most_shapes_remembered = 100'000;

size_t hash_of(const CallShape& shape) { return std::hash<std::string>()(shape.key); }

void remember_shape(std::set<size_t>& shapes, const CallShape& shape) {
  if (shapes.size() < most_shapes_remembered) shapes.insert(hash_of(shape));
}

bool gives_only_zeros(const BoundItem& item) {
  return std::ranges::all_of(item.outputs, [](const Leaf& leaf) {
    return leaf.value.isTensor() && leaf.value.toTensor().is_floating_point() &&
           !leaf.value.toTensor().any().item<bool>();
  });
}

}  // namespace

CallShape::CallShape(const Stack& inputs, bool has_plan) : key(call_signature(inputs, false) + (has_plan ? 'p' : 'g')) {
  for (const at::Tensor& tensor : tensors_in(inputs)) values += tensor.numel();
}

CheckSchedule::CheckSchedule(int64_t period, double started) : period_(period), start_(started) {}

bool CheckSchedule::is_turn_of(const BoundItem& item) {
  const int64_t position = items_seen_++;
  return position < first_items_checked || position % period_ == 0 || has_differed_ || item.sent.suspect;
}

bool CheckSchedule::is_in_doubt(const BoundItem& item) const {
  return has_differed_ || has_met_wrong_kernel_ || novelty_.is_new(item);
}

double CheckSchedule::seconds_allowed() const {
  return std::max(least_seconds_for_new_shapes, share_for_new_shapes * (now_seconds() - start_));
}

bool CheckSchedule::has_time_for_new(const CallShape& shape) {
  if (checked_.contains(hash_of(shape))) return false;
  if (seconds_left() >= last_seconds_) return true;
  if (!glimpsed_.contains(hash_of(shape))) remember_shape(waiting_, shape);
  return false;
}

bool CheckSchedule::has_time_for_kernels(const BoundItem& item, const CallShape& shape) const {
  if (has_differed_ || has_met_wrong_kernel_) return true;
  const bool are_known = with_checked_kernels_.contains(hash_of(shape)) && !novelty_.has_new_path(item);
  if (!kernel_seconds_per_value_ || are_known) return false;
  // It leaves time for the outputs of further shapes.
  return 2 * *kernel_seconds_per_value_ * static_cast<double>(shape.values) < seconds_left();
}

void CheckSchedule::note_check(const BoundItem& item, const CallShape& shape, double seconds) {
  seconds_spent_ += seconds;
  if (seconds > 0) last_seconds_ = seconds;
  // Leading silence or blank frames show little.
  remember_shape(gives_only_zeros(item) ? glimpsed_ : checked_, shape);
  waiting_.erase(hash_of(shape));
  novelty_.note_check(item);
}

void CheckSchedule::note_check_of_kernels(const CallShape& shape, double seconds, bool found_fault) {
  has_met_wrong_kernel_ = has_met_wrong_kernel_ || found_fault;
  if (kernel_seconds_per_value_) seconds_spent_ += seconds;
  kernel_seconds_per_value_ = seconds / static_cast<double>(std::max<int64_t>(shape.values, 1));
  remember_shape(with_checked_kernels_, shape);
}

bool CheckSchedule::has_time_to_follow() const {
  return items_followed_ < first_items_followed || period_ == 1 || has_differed_ ||
         2 * seconds_following_ < seconds_allowed();
}

void CheckSchedule::note_following(double seconds, int64_t items) {
  items_followed_ += items;
  if (items_followed_ <= first_items_followed) return;
  seconds_following_ += seconds;
  seconds_spent_ += seconds;
}

}  // namespace mpsrun
