#include "batch/journal.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <nlohmann/json.hpp>

#include "base/file_window.h"
#include "base/json.h"
#include "base/text.h"
#include "base/whole_file.h"
#include "batch/input_log.h"
#include "batch/line_reader.h"

namespace mpsrun {
namespace {

// Without the outputs' values, which are most of a line.
Json parse_line(const std::string& line) {
  const auto skip_values = [](int depth, Json::parse_event_t event, Json& parsed) {
    return depth != 3 || event != Json::parse_event_t::key || parsed != "values";
  };
  return Json::parse(line, skip_values, false);
}

bool names_a_lost_file(const Json& record) {
  const auto is_lost = [](const Json& holder, const char* key) {
    return holder.contains(key) && !has_content(text_of(holder.at(key)));
  };
  const Json outputs = record.value("outputs", Json::array());
  // The subtitles of a silent recording are empty.
  std::error_code absent;
  const bool has_lost_answer = record.contains("file") && !std::filesystem::exists(text_of(record.at("file")), absent);
  return has_lost_answer || is_lost(record, "picture") ||
         std::ranges::any_of(outputs, [&](const Json& output) { return is_lost(output, "file"); });
}

bool is_result(const Json& record) {
  if (!record.contains("id")) return false;
  if (!record.contains("error") && !record.contains("exit_code")) return true;
  const Json::json_pointer message("/error/message");
  return record.value("exit_code", Json()).is_number_unsigned() && record.contains(message) &&
         record.at(message).is_string();
}

bool is_blank_line(std::string_view line) { return trim(without_byte_order_mark(line)).empty(); }

void rearrange_lines_of(const std::string& path, const std::vector<size_t>& order, const std::string& main) {
  std::vector<std::pair<uint64_t, uint64_t>> extents;
  LineReader lines(path);
  for (uint64_t offset = 0; const auto line = lines.next();) {
    if (!is_blank_line(*line)) extents.emplace_back(offset, line->size() + 1);
    offset += line->size() + 1;
  }
  const FileWindow old(path);
  const WholeFile file(path, main);
  for (const size_t number : order) {
    const auto [offset, size] = extents.at(number);
    const std::string line = old.read(offset, size);
    file.append(without_byte_order_mark(line));
  }
  file.commit();
}

}  // namespace

Journal::Journal(const ResultFiles& files) : files_(files) {
  struct stat main{};
  struct stat own{};
  const bool follows_results = files.journal != files.results && stat(files.results.c_str(), &main) == 0;
  const bool is_new = lstat(files.journal.c_str(), &own) != 0;
  if (follows_results && is_new) write_whole_file(files.journal, "", files.results);
  open_lines();
  is_unused_ = is_new && length_ == 0;
  if (follows_results && fstat(lines_.number(), &own) == 0)
    fchmod(lines_.number(), own.st_mode & (main.st_mode | S_IRWXU));
}

Journal::~Journal() {
  if (is_unused_) unlink(files_.journal.c_str());
}

void Journal::open_lines() {
  Descriptor file(open(files_.journal.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666));
  if (file.number() < 0) throw cannot_write(files_.journal, errno);
  if (flock(file.number(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK)
    throw Error(ExitCode::CannotWrite, "another mpsrun is writing " + files_.journal, "Give each shard its own file.");
  lines_ = std::move(file);
  length_ = lseek(lines_.number(), 0, SEEK_END);
}

void Journal::open_log() {
  log_ = Descriptor(open(files_.inputs.c_str(), O_WRONLY | O_APPEND | O_CLOEXEC));
  if (log_.number() < 0) throw cannot_write(files_.inputs, errno);
}

std::vector<EarlierLine> Journal::resume() {
  std::vector<EarlierLine> earlier;
  LineReader lines(files_.journal);
  length_ = 0;
  for (int64_t number = 1; const auto line = lines.next(); ++number) {
    length_ += static_cast<off_t>(line->size()) + 1;
    if (is_blank_line(*line)) {
      has_blank_lines_ = true;
      continue;
    }
    const Json record = parse_line(*line);
    if (!is_result(record)) throw Error(ExitCode::BadInput, concat("line ", number, " is not a result"));
    earlier.push_back({print_json(record.at("id")), static_cast<ExitCode>(record.value("exit_code", 0)),
                       record.value(Json::json_pointer("/error/message"), ""), hash_of_line(*line)});
    earlier.back().lost_file = names_a_lost_file(record);
  }
  count_ = earlier.size();
  recall_inputs(files_.inputs, earlier);
  // A line without its newline was cut short.
  if (ftruncate(lines_.number(), length_) != 0) throw cannot_write(files_.journal, errno);
  std::string log;
  for (const EarlierLine& line : earlier) log += log_entry(line.id, line.input, line.hash);
  write_whole_file(files_.inputs, log, files_.main());
  open_log();
  return earlier;
}

// By a new file, since the old one may have further names.
void Journal::clear() {
  is_unused_ = false;
  if (length_ > 0) {
    write_whole_file(files_.journal, "", files_.main());
    open_lines();
  }
  write_whole_file(files_.inputs, "", files_.main());
  open_log();
}

// Lines that go to a deleted file are lost without any error.
void Journal::require_in_place() const {
  struct stat held{};
  struct stat named{};
  const bool is_same_file = fstat(lines_.number(), &held) == 0 && stat(files_.journal.c_str(), &named) == 0 &&
                            named.st_dev == held.st_dev && named.st_ino == held.st_ino;
  if (!is_same_file || held.st_size != length_)
    throw Error(ExitCode::CannotWrite, files_.journal + " was deleted, moved or changed while the batch wrote to it");
}

void Journal::add(const std::string& id, const std::string& input, const std::string& line) {
  require_in_place();
  if (!log_.write_all(log_entry(id, input, hash_of_line(line)))) throw cannot_write(files_.inputs, errno);
  if (!lines_.write_all(line + '\n')) {
    const int cause = errno;
    [[maybe_unused]] const int left_to_resume = ftruncate(lines_.number(), length_);
    throw Error(ExitCode::CannotWrite, cannot_write(files_.journal, cause).problem().message,
                "Make room, and add --resume.");
  }
  length_ += static_cast<off_t>(line.size()) + 1;
  ++count_;
}

// The lines go first. After a kill between the two, the old log still has an entry for each.
void Journal::rearrange(const std::vector<size_t>& order) {
  if (order.size() == count_ && std::ranges::is_sorted(order) && !has_blank_lines_) return;
  require_in_place();
  rearrange_lines_of(files_.journal, order, files_.main());
  open_lines();
  rearrange_lines_of(files_.inputs, order, files_.main());
  open_log();
  count_ = order.size();
  has_blank_lines_ = false;
}

void Journal::make_durable() const {
  require_in_place();
  if (fsync(lines_.number()) != 0) throw cannot_write(files_.journal, errno);
}

}  // namespace mpsrun
