#include "jobs/batch/grouping.h"
#include "jobs/batch/pipeline.h"
#include "jobs/jobs.h"
#include "jobs/opening.h"

namespace mpsrun {
namespace {

// How far a group looks for items of its form, in group sizes. The supervisor keeps more than that under way.
constexpr size_t look_ahead = 4;

// The first waiting item, and later ones of its form. It never waits for an item that a pipe has yet to bring.
std::vector<Work> take_group(Pipeline& pipeline, std::deque<Work>& waiting, size_t size) {
  const auto fits = [&](const Work& work) {
    return !work.error && !waiting.front().error && work.form == waiting.front().form;
  };
  while (waiting.empty() || (size > 1 && waiting.back().item.more_follows && waiting.size() < look_ahead * size &&
                             std::cmp_less(std::ranges::count_if(waiting, fits), size))) {
    std::optional<Work> work = pipeline.next();
    if (!work) break;
    waiting.push_back(std::move(*work));
  }
  std::vector<bool> chosen(waiting.size());
  for (size_t i = 0, count = 0; i < waiting.size() && count < size; count += chosen[i++] ? 1 : 0)
    chosen[i] = i == 0 || fits(waiting[i]);
  std::vector<Work> group;
  std::deque<Work> rest;
  for (size_t i = 0; i < waiting.size(); ++i) {
    if (chosen[i]) {
      group.push_back(std::move(waiting[i]));
    } else {
      rest.push_back(std::move(waiting[i]));
    }
  }
  waiting = std::move(rest);
  return group;
}

}  // namespace

void batch_model(const Job& job, Progress& progress) {
  Report& report = progress.report;
  if (job.batch.size > 1 && (job.batch.carry_state || job.batch.chunk))
    throw Error(ExitCode::BadInput,
                "--carry-state and --chunk run one call after another, so they take no --batch-size");
  const std::unique_ptr<Device> device = open_reported_device(job.device, job, progress);
  Subject subject(job, progress);
  progress.enter(Stage::Inputs);
  const ItemBinder binder(subject);
  const Answerer answerer(subject);
  ItemRunner runner(subject, *device, progress);
  GroupRunner groups(runner, job.batch.size, report.findings);
  progress.enter(Stage::Items);

  Pipeline pipeline(binder, answerer, job.batch.size, progress);
  std::deque<Work> waiting;
  for (std::vector<Work> group; !(group = take_group(pipeline, waiting, groups.size())).empty();) {
    if (!report.inputs && !group.front().error) report.inputs = group.front().arguments.info;
    groups.run(group);
    for (Work& work : group) pipeline.answer(std::move(work));
  }
  pipeline.finish(report.findings);
  remove_repeats(report.findings);
  report.timings.reset();
}

}  // namespace mpsrun
