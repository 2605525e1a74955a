#include "batch/results.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <nlohmann/json.hpp>
#include <set>

#include "base/file.h"
#include "base/json.h"
#include "base/text.h"
#include "base/whole_file.h"
#include "base/wording.h"
#include "batch/line_items.h"
#include "batch/line_reader.h"
#include "batch/results_array.h"
#include "batch/results_table.h"
#include "batch/settings.h"

namespace mpsrun {
namespace {

// A table or an array is made at the end, from lines that can be resumed. Earlier releases wrote the lines themselves
// under any name but that of a table.
std::string journal_of(const std::string& results) {
  const bool holds_lines = Results::is_array(results) && first_line_of(results).starts_with('{');
  return lowercase(results).ends_with(".csv") || (Results::is_array(results) && !holds_lines) ? results + ".jsonl"
                                                                                              : results;
}

std::string settings_file_of(const std::string& results) { return results + ".settings"; }

std::string input_log_of(const std::string& results) { return results + ".inputs"; }

void refuse_name_of_other_format(const std::string& results) {
  static const std::set<std::string> others{".npz",   ".safetensors", ".pt",   ".pth",     ".pkl", ".png",
                                            ".wav",   ".tsv",         ".xlsx", ".parquet", ".h5",  ".hdf5",
                                            ".arrow", ".feather",     ".gz",   ".zip"};
  const std::string extension = lowercase(std::filesystem::path(results).extension().string());
  if (others.contains(extension))
    throw Error(ExitCode::BadInput, concat("--results writes JSON Lines, CSV or .npy, not ", extension),
                "Name a .jsonl, .csv or .npy file. --output-dir saves each output as a file of its own.");
}

bool has_content(const std::string& path) {
  std::error_code absent;
  return std::filesystem::file_size(path, absent) > 0 && !absent;
}

// Without the outputs, which are most of a line.
Json parse_line(const std::string& line) {
  const auto skip_outputs = [](int depth, Json::parse_event_t event, Json& parsed) {
    return depth != 1 || event != Json::parse_event_t::key || parsed != "outputs";
  };
  return Json::parse(line, skip_outputs, false);
}

bool is_result(const Json& record) {
  if (!record.contains("id")) return false;
  if (!record.contains("error") && !record.contains("exit_code")) return true;
  const Json::json_pointer message("/error/message");
  return record.value("exit_code", Json()).is_number_unsigned() && record.contains(message) &&
         record.at(message).is_string();
}

}  // namespace

std::vector<std::string> Results::files_of(const std::string& results) {
  if (results.empty()) return {};
  return {results, journal_of(results), settings_file_of(results), input_log_of(results),
          is_array(results) ? ids_file_of(results) : results};
}

bool Results::is_array(const std::string& results) { return lowercase(results).ends_with(".npy"); }

Results::Results(const BatchRequest& request, const Job& job)
    : request_(request),
      journal_(journal_of(request.results)),
      earlier_(job.batch.carry_state),
      inputs_(input_log_of(request.results)) {
  summary_.results = request.results;
  if (journal_.empty()) {
    file_ = Descriptor(fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0));
    return;
  }
  std::vector<std::string> inputs = request.sources;
  inputs.insert(inputs.end(), {job.model, job.labels, job.text.tokenizer});
  for (const std::string& file : files_of(request.results)) require_writable_apart(file, inputs);
  open_file(describe_settings(job, request.shard));
  const std::string& folder = job.batch.output_dir;
  if (summary_.resumed > summary_.failed && !folder.empty() && !std::filesystem::exists(folder))
    throw Error(ExitCode::BadInput,
                concat("cannot resume ", request.results, ": its lines name files in ", folder, ", which is gone"),
                "Put the folder back, or start again with --overwrite.");
}

void Results::open_file(const std::string& settings) {
  const bool continues = request_.resume && has_content(journal_);
  if (!continues) refuse_name_of_other_format(request_.results);
  if (!continues && !request_.overwrite && (has_content(journal_) || has_content(request_.results))) {
    throw Error(ExitCode::BadInput, request_.results + " already holds results",
                "--resume continues them, and --overwrite starts again.");
  }
  file_ = Descriptor(open(journal_.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666));
  if (file_.number() < 0) throw cannot_write(journal_, errno);
  if (flock(file_.number(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK)
    throw Error(ExitCode::CannotWrite, "another mpsrun is writing " + journal_, "Give each shard its own file.");
  if (!continues) {
    unwritten_settings_ = settings;
    return;
  }
  about("cannot resume " + request_.results, [&] {
    require_same_settings(read_file(settings_file_of(request_.results), ExitCode::BadInput), settings);
    read_earlier();
  });
  // A line without its newline was cut short.
  if (ftruncate(file_.number(), length_) != 0) throw cannot_write(journal_, errno);
  inputs_.start_writing();
}

void Results::read_earlier() {
  inputs_.read();
  LineReader lines(journal_);
  while (const auto line = lines.next()) {
    const Json record = parse_line(*line);
    if (!is_result(record)) throw Error(ExitCode::BadInput, concat("line ", summary_.items + 1, " is not a result"));
    const std::string id = print_json(record.at("id"));
    const auto code = static_cast<ExitCode>(record.value("exit_code", 0));
    earlier_.add(id, code, inputs_.take(id));
    count(id, code, record.value(Json::json_pointer("/error/message"), ""));
    length_ += static_cast<off_t>(line->size()) + 1;
  }
  summary_.resumed = summary_.items;
}

void Results::count(const std::string& id, ExitCode code, const std::string& message) {
  ++summary_.items;
  if (code == ExitCode::Success) return;
  ++summary_.failed;
  if (!first_failure_) first_failure_ = Error(code, concat(id, ": ", message));
}

// --overwrite waits for the first new line, so that a mistyped command loses nothing.
void Results::begin_anew() {
  if (unwritten_settings_.empty()) return;
  if (ftruncate(file_.number(), 0) != 0) throw cannot_write(journal_, errno);
  write_whole_file(settings_file_of(request_.results), std::exchange(unwritten_settings_, {}));
  inputs_.start_writing();
}

// Lines that go to a deleted file are lost without any error.
void Results::require_in_place() const {
  struct stat held{};
  struct stat named{};
  if (journal_.empty() || fstat(file_.number(), &held) != 0 || !S_ISREG(held.st_mode)) return;
  const bool is_same_file =
      stat(journal_.c_str(), &named) == 0 && named.st_dev == held.st_dev && named.st_ino == held.st_ino;
  if (!is_same_file || held.st_size != length_)
    throw Error(ExitCode::CannotWrite, journal_ + " was deleted, moved or changed while the batch wrote to it");
}

bool Results::add(const Item& item, const std::string& input, const Answer& answer) {
  const bool makes_array = is_array(request_.results) && journal_ != request_.results;
  // Now, and not after all the work.
  if (makes_array && answer.code == ExitCode::Success && !std::exchange(has_seen_outputs_, true))
    array_output_in(Json::parse(answer.line), request_.array_output);
  begin_anew();
  require_in_place();
  if (!journal_.empty()) inputs_.add(item.id, input);
  if (request_.take_line) {
    request_.take_line(answer.line);
  } else if (journal_.empty() && request_.lines_in_report) {
    lines_.push_back({answer.line});
  } else if (!file_.write_all(answer.line + '\n')) {
    const int cause = errno;
    if (cause == EPIPE) return false;
    if (journal_.empty()) throw cannot_write("the results", cause);
    [[maybe_unused]] const int left_to_resume = ftruncate(file_.number(), length_);
    throw Error(ExitCode::CannotWrite, cannot_write(journal_, cause).problem().message, "Make room, and add --resume.");
  }
  length_ += static_cast<off_t>(answer.line.size()) + 1;
  summary_.checked += answer.checked ? 1 : 0;
  count(item.id, answer.code, answer.message);
  return true;
}

void Results::complete() {
  if (journal_.empty()) return;
  begin_anew();
  require_in_place();
  if (fsync(file_.number()) != 0) throw cannot_write(journal_, errno);
  if (journal_ == request_.results) return;
  if (is_array(request_.results)) {
    write_results_array(journal_, request_.results, request_.array_output);
  } else {
    write_results_table(journal_, request_.results);
  }
}

void Results::summarize(Report& report) const {
  report.batch = summary_;
  if (journal_.empty() && request_.lines_in_report) report.results = lines_;
  if (report.error || !first_failure_) return;
  report.fail(
      first_failure_->about(concat(summary_.failed, " of ", count_of(summary_.items, "item"), " failed, first")));
}

}  // namespace mpsrun
