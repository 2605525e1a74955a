#include "batch/sources.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/escaping.h"
#include "base/file.h"
#include "base/fingerprint.h"
#include "base/json.h"
#include "base/named_files.h"
#include "base/text.h"
#include "batch/result_files.h"

namespace mpsrun {
namespace {

namespace fs = std::filesystem;

// Only a worker can tell. The names spare it a look at the files of most batches.
bool may_be_table(const std::string& file) {
  static const std::set<std::string> others{".npy", ".npz",  ".safetensors", ".pt",  ".pth", ".jpg", ".jpeg", ".png",
                                            ".wav", ".flac", ".ogg",         ".mp3", ".m4a", ".mp4", ".mov"};
  return !others.contains(lowercase(fs::path(file).extension().string()));
}

// The bytes of json_string, without a copy of a long text. No piece starts inside what is escaped as one.
void give_as_json(std::string_view text, const TakeBytes& take) {
  const auto continues = [](char byte) {
    return (static_cast<unsigned char>(byte) & 0xC0U) == 0x80U || byte == '#' || byte == '[';
  };
  take("\"");
  while (!text.empty()) {
    size_t size = std::min<size_t>(text.size(), 65536);
    while (size < text.size() && continues(text[size])) ++size;
    const std::string quoted = json_string(text.substr(0, size));
    take(std::string_view(quoted).substr(1, quoted.size() - 2));
    text.remove_prefix(size);
  }
  take("\"");
}

// Those that the item's JSON files name, or JSON inside a string of its record.
std::set<std::string> inner_files_of(const Item& item) {
  std::set<std::string> outer = item.files;
  std::erase_if(outer, std::not_fn(may_be_table));
  std::set<std::string> inner = files_named_inside(outer);
  if (contains(item.record, R"(\")")) inner.merge(files_of_input(item.record));
  return inner;
}

}  // namespace

Sources::Sources(const BatchRequest& request, const Job& job, BatchGuard& guard)
    : guard_(guard),
      cutting_(request.cutting),
      table_options_(parse_preprocessing(job.preprocessing).table),
      files_are_texts_(job.text.files_are_texts),
      gives_one_call_(request.is_one_call),
      shard_(request.shard),
      names_files_(!job.batch.output_dir.empty()),
      names_(request.sources.begin(), request.sources.end()) {
  const ResultFiles results(request.results, !job.batch.output_dir.empty());
  std::vector<std::string> own = results.all();
  // Without settings, such a file is of no earlier batch. It is an item, and the guard keeps it.
  if (!has_content(results.settings)) std::erase_if(own, has_content);
  own.insert(own.end(), {job.model, job.labels, job.text.tokenizer, job.batch.output_dir});
  for (const Job& side : job.compared) own.push_back(side.model);
  for (const std::string& name : own) {
    if (!name.empty()) own_files_.push_back((fs::absolute(name) / "").lexically_normal().parent_path());
  }
}

bool Sources::is_own(const fs::path& path) const {
  std::error_code ignored;
  return standard_output_.is_written(path.string()) || std::ranges::any_of(own_files_, [&](const fs::path& own) {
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
  } else if (cutting_.takes_rows() || cutting_.lines || (!files_are_texts_ && holds_records(name))) {
    cut_into_items(name);
  } else {
    files_.push_back(name);
  }
}

void Sources::cut_into_items(const std::string& name) {
  if (cutting_.takes_rows() && !has_records_for_rows(name)) {
    rows_.emplace(name, cutting_, table_options_);
  } else {
    lines_.emplace(name, cutting_);
  }
}

std::optional<Item> Sources::next_part() {
  std::optional<Item> item;
  if (lines_) item = lines_->next();
  if (rows_) item = rows_->next();
  if (!item) rows_.reset();
  if (!item && lines_ && lines_->ended()) lines_.reset();
  return item;
}

// In a folder, a file that cannot be cut is one item with a defect, so that the others go on.
std::optional<Item> Sources::take_file() {
  const std::string path = std::move(files_.front());
  files_.pop_front();
  if (!cutting_.takes_rows() && !cutting_.lines) return Item{.id = json_string(path), .path = path, .files = {path}};
  guard_.reads(path);
  try {
    cut_into_items(path);
    return next_part();
  } catch (const Error& error) {
    lines_.reset();
    rows_.reset();
    return Item{.id = json_string(path), .defect = error.problem()};
  }
}

std::optional<Item> Sources::next_of_any_shard() {
  if (std::exchange(gives_one_call_, false)) return Item{.id = json_string("the inputs"), .is_whole_call = true};
  while (true) {
    if (auto item = next_part()) return item;
    if (lines_ || (files_.empty() && names_.empty())) return std::nullopt;
    if (files_.empty()) {
      open(names_.front());
      names_.pop_front();
    } else if (auto item = take_file()) {
      return item;
    }
  }
}

// The hash keeps ids apart that a file system would not: in case, in accents, or past the length of a name.
std::string Sources::file_stem_for(const std::string& id) {
  constexpr size_t hash_digits = 16;
  const std::string hash = fingerprint(id).substr(0, hash_digits);
  const uint32_t uses = ++uses_of_id_[std::stoull(hash, nullptr, 16)];
  return concat(safe_file_name(id.substr(id.rfind('/') + 1)), '-', hash, uses > 1 ? concat('-', uses) : "");
}

void Sources::note_tables_of(const Item& item) {
  // Several, since notes and damaged files may come first.
  constexpr size_t most = 16;
  if (first_tables_.size() == most || (!item.row && std::ranges::none_of(item.files, may_be_table))) return;
  if (first_tables_.empty())
    first_header_ = item.row ? join(item.row->header) : first_line_of(*std::ranges::find_if(item.files, may_be_table));
  first_tables_.push_back(item);
  first_tables_.back().sets_columns = true;
}

std::string Sources::fingerprint_of(const Item& item) const {
  std::string content;
  if (item.row)
    content += print_json({item.row->header, item.row->cells, item.row->decimal.value_or(' ')}) + first_header_;
  for (const std::string& file : item.files) content += '\n' + file_fingerprint(file);
  // Another first table can give this one another order of columns.
  if (std::ranges::any_of(item.files, may_be_table)) content += first_header_;
  std::string further = item.file_stem;
  for (const std::string& file : inner_files_of(item)) further += '\n' + file_fingerprint(file);
  const std::string own = fingerprint_of_parts([&](const TakeBytes& take) {
    take(item.record);
    take(item.messages);
    for (const std::string& text : item.texts) give_as_json(text, take);
    take(content);
  });
  return own + (further.empty() ? "" : '+' + fingerprint(further));
}

std::optional<Item> Sources::next() {
  while (auto item = next_of_any_shard()) {
    for (const std::string& file : item->files) guard_.reads(file);
    for (const std::string& file : inner_files_of(*item)) guard_.reads(file);
    note_tables_of(*item);
    if (names_files_) item->file_stem = file_stem_for(item->id);
    if (met_++ % shard_.count == shard_.number - 1) return item;
  }
  return std::nullopt;
}

}  // namespace mpsrun
