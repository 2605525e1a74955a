#include "batch/results.h"

#include <fcntl.h>

#include <nlohmann/json.hpp>

#include "base/file.h"
#include "base/json.h"
#include "base/text.h"
#include "base/whole_file.h"
#include "base/wording.h"
#include "batch/results_array.h"
#include "batch/results_table.h"
#include "batch/settings.h"

namespace mpsrun {

void Results::Tally::count(const std::string& id, ExitCode code, const std::string& message) {
  ++items;
  if (code == ExitCode::Success) return;
  ++failed;
  has_mismatch = has_mismatch || code == ExitCode::Mismatch;
  if (!first_failure) first_failure = Error(code, concat(id, ": ", message));
}

Results::Results(const BatchRequest& request, const Job& job)
    : request_(request), array_output_(job.batch.array_output), files_(request.results, !job.batch.output_dir.empty()) {
  if (request.results.empty()) {
    standard_output_ = Descriptor(fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0));
    return;
  }
  for (const std::string& file : files_.all()) require_writable(file);
  is_resumed_ = request.resume && files_.can_be_resumed();
  if (!is_resumed_) files_.require_known_format();
  if (!request.overwrite) files_.require_nothing_lost(is_resumed_);
  Journal& journal = journal_.emplace(files_);
  std::string settings = describe_settings(job, request.shard);
  if (is_resumed_) {
    about(subject(), [&] { resume(journal, settings, job); });
  } else {
    unwritten_settings_ = std::move(settings);
  }
}

void Results::resume(Journal& journal, const std::string& settings, const Job& job) {
  const std::string saved = read_file(files_.settings, ExitCode::BadInput);
  require_same_settings(saved, settings);
  // The results may have been made private since.
  write_whole_file(files_.settings, saved, files_.main());
  earlier_ = EarlierLines(journal.resume(), {job.batch.carry_state, request_.redo_changed});
  count_kept();
  if (kept_.items == 0) journal.rearrange({});
  std::set<std::string> ids_with_files;
  for (const EarlierLine* line : earlier_.kept()) {
    if (line->code == ExitCode::Success && !files_.outputs.empty()) ids_with_files.insert(line->id);
  }
  own_outputs_.resume(std::move(ids_with_files));
  const std::string& folder = job.batch.output_dir;
  if (kept_.items > kept_.failed && !folder.empty() && !std::filesystem::exists(folder))
    throw Error(ExitCode::BadInput, concat("its lines name files in ", folder, ", which is gone"),
                "Put the folder back, or start again with --overwrite.");
}

void Results::count_kept() {
  kept_ = {};
  for (const EarlierLine* line : earlier_.kept()) kept_.count(line->id, line->code, line->message);
}

void Results::preview(const Item& item, const std::string& input) {
  about(subject(), [&] { earlier_.preview(item.id, input); });
}

void Results::end_preview() {
  if (!is_resumed_ || !journal_) return;
  journal_->rearrange(about(subject(), [&] { return earlier_.end_preview(); }));
  count_kept();
}

std::optional<ExitCode> Results::take_line_of(const Item& item, const std::string& input) {
  if (!is_resumed_) return std::nullopt;
  return about(subject(), [&] { return earlier_.take(item.id, input); });
}

// --overwrite waits for the first new line, so that a mistyped command loses nothing.
void Results::begin_anew(Journal& journal) {
  if (unwritten_settings_.empty()) return;
  journal.clear();
  own_outputs_.clear();
  write_whole_file(files_.settings, std::exchange(unwritten_settings_, {}), files_.main());
}

bool Results::print(const std::string& line) {
  if (request_.take_line) {
    request_.take_line(line);
  } else if (request_.lines_in_report) {
    lines_.push_back({line});
  } else if (!standard_output_.write_all(line + '\n')) {
    if (errno == EPIPE) return false;
    throw cannot_write("the results", errno);
  }
  return true;
}

bool Results::add(const Item& item, const std::string& input, const ItemResult& answer) {
  // Now, and not after all the work.
  if (!files_.ids.empty() && answer.code == ExitCode::Success && !std::exchange(has_seen_outputs_, true))
    array_output_in(Json::parse(answer.line), array_output_);
  if (journal_) {
    Journal& journal = *journal_;
    begin_anew(journal);
    journal.add(item.id, input, answer.line);
  } else if (!print(answer.line)) {
    return false;
  }
  checked_ += answer.checked ? 1 : 0;
  added_.count(item.id, answer.code, answer.message);
  return true;
}

void Results::complete() {
  if (!journal_) return;
  Journal& journal = *journal_;
  begin_anew(journal);
  if (const auto order = about(subject(), [&] { return earlier_.finish(); })) journal.rearrange(*order);
  count_kept();
  journal.make_durable();
  if (!files_.ids.empty()) {
    write_results_array(files_, array_output_);
  } else if (files_.journal != files_.results) {
    write_results_table(files_);
  }
}

BatchSummary Results::summary() const {
  return {.items = kept_.items + added_.items,
          .failed = kept_.failed + added_.failed,
          .resumed = kept_.items,
          .checked = checked_,
          .results = files_.results};
}

void Results::summarize(Report& report) const {
  const BatchSummary& counts = report.batch.emplace(summary());
  if (!journal_ && request_.lines_in_report) report.results = lines_;
  add_all(report.findings, earlier_.findings());
  const std::optional<Error>& first = kept_.first_failure ? kept_.first_failure : added_.first_failure;
  if (report.error || !first) return;
  report.fail(first->about(concat(counts.failed, " of ", count_of(counts.items, "item"), " failed, first")));
}

}  // namespace mpsrun
