#include "jobs/batch/grouping.h"

#include "base/text.h"
#include "model/source.h"
#include "passes/survey.h"

namespace mpsrun {
namespace {

constexpr size_t most_verdicts_remembered = 1000;

// Equal items would hide a model that mixes its rows.
bool has_unlike_items(std::span<const Work> items) {
  const std::vector<at::Tensor> first = tensors_in(items.front().arguments.values);
  return std::ranges::any_of(items, [&](const Work& work) {
    return !std::ranges::equal(tensors_in(work.arguments.values), first, &at::Tensor::equal);
  });
}

}  // namespace

std::vector<Leaves> GroupRunner::run_joined(std::span<const Work> items, Joining joining) {
  return split_outputs(runner_.run_joined(join_inputs(items, joining)), items.size(), joining);
}

void GroupRunner::halve(size_t failed_size) {
  size_ = std::min(size_, (failed_size + 1) / 2);
  add_once(findings_, {"group_halved", Severity::Warning,
                       concat("a group of ", failed_size, " ran out of memory, so groups now have ", size_)});
}

void GroupRunner::run_verified(std::span<Work> items, Joining joining) {
  try {
    std::vector<Leaves> outputs = run_joined(items, joining);
    for (size_t i = 0; i < items.size(); ++i) items[i].outputs = std::move(outputs[i]);
  } catch (const std::exception& error) {
    if (is_out_of_memory(message_of(error))) {
      halve(items.size());
      run(items);
    } else {
      // One of them is to blame.
      for (Work& work : items) runner_.run(work);
    }
    return;
  }
  for (Work& work : items) runner_.check_if_due(work);
}

void GroupRunner::run_alone_and_verify(std::span<Work> items) {
  for (Work& work : items) runner_.run(work);
  if (std::ranges::any_of(items, [](const Work& work) { return work.error.has_value(); }) || !has_unlike_items(items))
    return;
  if (verdicts_.size() == most_verdicts_remembered) verdicts_.clear();
  std::optional<Joining>& verdict = verdicts_[{items.front().form, items.size()}];
  std::string cause;
  for (const Joining joining : {Joining::Concatenate, Joining::NewDimension}) {
    try {
      const auto agrees = [&](const Leaves& joined, const Work& work) { return runner_.agree(joined, work.outputs); };
      if (std::ranges::equal(run_joined(items, joining), items, agrees)) {
        verdict = joining;
        return;
      }
      if (cause.empty()) cause = "its outputs differ";
    } catch (const std::exception& error) {
      if (is_out_of_memory(message_of(error))) {
        halve(items.size());
        return;
      }
      if (cause.empty()) cause = explain_exception(error).message;
    }
  }
  if (std::ranges::count(findings_, "group_rejected", &Finding::kind) > 0) return;
  findings_.push_back(
      {.kind = "group_rejected",
       .severity = Severity::Warning,
       .message = "a group does not give what its items give alone, so they run one at a time: " + cause,
       .hint = "A trace can fix its batch size. In Python, script the model, or use x.size(0) in place of len(x)."});
}

void GroupRunner::run(std::span<Work> items) {
  if (items.size() > size_) {
    const size_t first = size_;
    run(items.first(first));
    run(items.subspan(first));
    return;
  }
  const auto known = verdicts_.find({items.front().form, items.size()});
  if (items.size() > 1 && known == verdicts_.end()) {
    run_alone_and_verify(items);
  } else if (const auto joining = items.size() > 1 ? known->second : std::nullopt) {
    run_verified(items, *joining);
  } else {
    for (Work& work : items) runner_.run(work);
  }
}

}  // namespace mpsrun
