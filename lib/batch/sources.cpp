#include "batch/sources.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/escaping.h"
#include "base/file.h"
#include "base/fingerprint.h"
#include "base/json.h"
#include "base/limits.h"
#include "base/text.h"
#include "batch/results.h"

namespace mpsrun {
namespace {

namespace fs = std::filesystem;

bool holds_records(const std::string& name) {
  if (is_stream(name)) return true;
  std::error_code ignored;
  if (!fs::is_regular_file(name, ignored) || access(name.c_str(), R_OK) != 0) return false;
  if (is_named_json_lines(name)) return true;
  const std::string start = first_line(without_byte_order_mark(read_file(name, ExitCode::BadInput, 1024)));
  return start.starts_with('{') && contains(start, "\"inputs\"");
}

Item item_of_record(const std::string& line, const std::string& place) {
  static const std::string hint =
      concat("Each line holds one whole record, and ends with a line feed. ", json_syntax_hint);
  Item item{.id = json_string(place)};
  try {
    require_within(Limit::LineBytes, line.size());
    const Json record = parse_json(line, hint);
    if (record.contains("id") && !record.at("id").is_null()) item.id = print_json(record.at("id"));
    if (!record.contains("inputs") || !record.at("inputs").is_object())
      throw Error(ExitCode::BadInput, R"(it has no object "inputs")",
                  R"(A line is {"id": "a", "inputs": {"NAME": VALUE}}.)");
    item.record = print_json(record.at("inputs"));
  } catch (const Error& error) {
    item.defect = error.about(place).problem();
  }
  return item;
}

}  // namespace

Sources::Sources(const BatchRequest& request, const Job& job)
    : shard_(request.shard),
      names_files_(!job.batch.output_dir.empty()),
      names_(request.sources.begin(), request.sources.end()) {
  std::vector<std::string> own = Results::files_of(request.results);
  own.insert(own.end(), {job.model, job.labels, job.batch.output_dir});
  for (const std::string& name : own) {
    if (!name.empty()) own_files_.push_back((fs::absolute(name) / "").lexically_normal().parent_path());
  }
}

bool Sources::is_own(const fs::path& path) const {
  std::error_code ignored;
  return std::ranges::any_of(own_files_, [&](const fs::path& own) {
    return own.filename() == path.filename() && fs::equivalent(own, path, ignored);
  });
}

void Sources::list_folder(const fs::path& folder) {
  std::error_code failure;
  const fs::directory_iterator entries(folder, failure);
  // As an item, it gets an error line.
  if (failure) files_.push_back(folder.string());
  for (const fs::directory_entry& entry : entries) {
    if (is_hidden(entry.path()) || is_own(entry.path())) continue;
    if (entry.is_directory(failure) && !entry.is_symlink(failure)) {
      list_folder(entry.path());
    } else {
      files_.push_back(entry.path().string());
    }
  }
}

void Sources::open(const std::string& name) {
  std::error_code ignored;
  if (name != "-" && fs::is_directory(name, ignored)) {
    list_folder(name);
    std::ranges::sort(files_);
  } else if (holds_records(name)) {
    records_.emplace(name, limit(Limit::LineBytes));
    records_name_ = name == "-" ? "stdin" : name;
    line_ = 0;
  } else {
    files_.push_back(name);
  }
}

std::optional<Item> Sources::next_record() {
  while (records_) {
    std::optional<std::string> line = records_->next();
    if (!line && !records_->ended()) break;
    if (!line) {
      line = records_->take_rest();
      records_.reset();
    }
    if (++line_ == 1) about(records_name_, [&] { require_text(*line); });
    if (!trim(without_byte_order_mark(*line)).empty()) return item_of_record(*line, concat(records_name_, ':', line_));
  }
  return std::nullopt;
}

std::optional<Item> Sources::next_of_any_shard() {
  while (files_.empty()) {
    if (auto item = next_record()) return item;
    if (records_ || names_.empty()) return std::nullopt;
    open(names_.front());
    names_.pop_front();
  }
  Item item{.id = json_string(files_.front()), .path = files_.front()};
  files_.pop_front();
  return item;
}

// The hash keeps ids apart that a file system would not: in case, in accents, or past the length of a name.
std::string Sources::file_stem_for(const std::string& id) {
  constexpr size_t hash_digits = 16;
  const std::string hash = fingerprint(id).substr(0, hash_digits);
  const uint32_t uses = ++uses_of_id_[std::stoull(hash, nullptr, 16)];
  return concat(safe_file_name(id.substr(id.rfind('/') + 1)), '-', hash, uses > 1 ? concat('-', uses) : "");
}

std::optional<Item> Sources::next() {
  while (auto item = next_of_any_shard()) {
    if (names_files_) item->file_stem = file_stem_for(item->id);
    if (met_++ % shard_.count == shard_.number - 1) return item;
  }
  return std::nullopt;
}

}  // namespace mpsrun
