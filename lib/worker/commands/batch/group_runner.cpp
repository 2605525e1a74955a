#include "commands/batch/group_runner.h"

#include "base/text.h"
#include "graph/runtime/exceptions.h"

namespace mpsrun {
namespace {

constexpr size_t most_verdicts_remembered = 1000;
constexpr int64_t most_obstacles_reported = 4;

void report(const Obstacle& obstacle, Findings& findings) {
  if (std::ranges::count(findings, FindingKind::GroupRejected, &Finding::kind) >= most_obstacles_reported) return;
  add_once(findings, {FindingKind::GroupRejected, Severity::Warning,
                      concat("items run one at a time, since ", obstacle.what()), obstacle.where, obstacle.op,
                      "Their results are the same, and only slower. If the export has fixed the batch size, use "
                      "x.size(0) in place of len(x)."});
}

}  // namespace

void GroupRunner::run_alone(std::span<BoundItem> items) {
  for (BoundItem& item : items) runner_.run(item);
}

// An exported model takes only some batch sizes.
size_t GroupRunner::largest_accepted(std::span<const BoundItem> items) {
  const auto objection = items.size() > 1 ? runner_.objection_to_group(items.front(), items.size()) : std::nullopt;
  if (!objection) return items.size();
  size_t count = items.size() - 1;
  while (count > 1 && runner_.objection_to_group(items.front(), count)) --count;
  if (!has_kind(findings_, FindingKind::GroupLimited)) {
    findings_.push_back(
        {.kind = FindingKind::GroupLimited,
         .severity = Severity::Warning,
         .message = concat(count == 1 ? "items run one at a time" : concat("groups have ", count, " items"),
                           ", since in a group of ", items.size(), ' ', objection->message),
         .hint = objection->hint});
  }
  return count;
}

void GroupRunner::halve_and_run(std::span<BoundItem> items) {
  size_ = std::min(size_, (items.size() + 1) / 2);
  add_once(findings_, {FindingKind::GroupHalved, Severity::Warning,
                       concat("a group of ", items.size(), " ran out of memory, so groups now have ", size_)});
  run(items);
}

void GroupRunner::end_grouping(std::span<BoundItem> items) {
  size_ = 1;
  findings_.push_back({.kind = FindingKind::GroupRejected,
                       .severity = Severity::Warning,
                       .message = "items now run one at a time, since one had other outputs in a group than alone",
                       .hint = "Not every item of earlier groups was checked. --batch-size 1 forms no group."});
  for (BoundItem& item : items) item.error.reset();
  run_alone(items);
}

void GroupRunner::hand_out(std::span<BoundItem> items, const Stack& joined, const Sharing& sharing,
                           std::vector<Leaves> outputs) {
  for (size_t i = 0; i < items.size(); ++i) items[i].set_outputs(std::move(outputs[i]));
  if (!runner_.check_group(items, joined, sharing)) end_grouping(items);
}

void GroupRunner::run_proved(std::span<BoundItem> items, const Grouping& grouping) {
  Stack joined;
  std::vector<Leaves> outputs;
  try {
    joined = join_inputs(items, grouping.joining);
    const bool is_padded = std::ranges::any_of(items, [](const BoundItem& item) { return item.padded.has_value(); });
    outputs = grouping.sharing.split(runner_.run_joined(joined, is_padded), std::ssize(items));
  } catch (const std::exception& error) {
    // Unless memory ran out, one of the items is to blame.
    if (is_out_of_memory(error)) {
      halve_and_run(items);
    } else {
      run_alone(items);
    }
    return;
  }
  hand_out(items, joined, grouping.sharing, std::move(outputs));
}

void GroupRunner::remember(std::span<const BoundItem> items, std::optional<Grouping> grouping) {
  if (verdicts_.size() == most_verdicts_remembered) verdicts_.clear();
  verdicts_[{items.front().signature, items.size()}] = std::move(grouping);
}

void GroupRunner::prove_and_run(std::span<BoundItem> items) {
  const BoundItem& first = items.front();
  std::vector<Obstacle> obstacles;
  for (const Joining joining : {Joining::Concatenate, Joining::NewDimension}) {
    Stack joined;
    Proof proof;
    try {
      joined = join_inputs(items, joining);
      proof = runner_.prove({first.arguments.values, joined, first.own, std::ssize(items)});
    } catch (const Error&) {
      throw;
    } catch (const Obstacle& obstacle) {
      obstacles.push_back(obstacle);
      continue;
    } catch (const std::exception& error) {
      if (!is_out_of_memory(error)) {
        obstacles.emplace_back(nullptr, "a group fails: " + explain_exception(error).message, true);
        continue;
      }
      halve_and_run(items);
      return;
    }
    // The proof is about the graph. This is about the device, whose kernels may differ with the number of rows.
    std::vector<Leaves> outputs = proof.sharing.split(proof.grouped, std::ssize(items));
    if (!runner_.agree(outputs.front(), proof.alone)) {
      end_grouping(items);
      return;
    }
    remember(items, Grouping{joining, proof.sharing});
    hand_out(items, joined, proof.sharing, std::move(outputs));
    return;
  }

  run_alone(items);
  const bool has_bad_item = std::ranges::any_of(items, [](const BoundItem& item) { return item.error.has_value(); });
  if (has_bad_item && std::ranges::any_of(obstacles, &Obstacle::is_failure)) return;
  remember(items, std::nullopt);
  report(obstacles.front(), findings_);
}

void GroupRunner::run(std::span<BoundItem> items) {
  const size_t accepted = largest_accepted(items.first(std::min(size_, items.size())));
  if (accepted == 1 || runner_.has_given_up_padding()) {
    run_alone(items);
    return;
  }
  if (accepted < items.size()) {
    run(items.first(accepted));
    run(items.subspan(accepted));
    return;
  }
  const auto known = verdicts_.find({items.front().signature, items.size()});
  const bool is_rejected = known != verdicts_.end() && !known->second;
  if (is_rejected || !runner_.prepare_for(items.front())) {
    run_alone(items);
  } else if (known == verdicts_.end()) {
    prove_and_run(items);
  } else if (const std::optional<Grouping> grouping = known->second) {
    run_proved(items, *grouping);
  }
}

}  // namespace mpsrun
