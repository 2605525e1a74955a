// The items of a batch, in an order that is the same on every machine.
#pragma once

#include <deque>
#include <filesystem>
#include <unordered_map>

#include "batch/batch_guard.h"
#include "batch/line_items.h"
#include "batch/request.h"
#include "batch/table_rows.h"
#include "protocol/item.h"
#include "protocol/job.h"

namespace mpsrun {

class Sources {
 public:
  // The guard learns of each file that is read.
  Sources(const BatchRequest& request, const Job& job, BatchGuard& guard);

  // The shard's next item. Nothing at the end, or if a pipe has none yet. Throws BadInput.
  std::optional<Item> next();

  bool ended() const { return names_.empty() && files_.empty() && !lines_ && !rows_ && !gives_one_call_; }

  // The descriptor that the next item must come from, or -1.
  int awaited() const { return lines_ ? lines_->descriptor() : -1; }

  // Items met so far, in all shards.
  int64_t met() const { return met_; }

  // The first items of all shards that may hold tables, as far as they have been met. They decide the order of columns,
  // which so does not depend on the shard, nor on where a worker starts.
  const std::vector<Item>& first_tables() const { return first_tables_; }

  // A hash of what the item's answer rests on: its record, text or row, and what its files hold. After a plus
  // follows one of the files that those name, and of the names of its outputs, if there are any.
  std::string fingerprint_of(const Item& item) const;

 private:
  void note_tables_of(const Item& item);
  std::optional<Item> next_of_any_shard();
  std::optional<Item> next_part();
  std::optional<Item> take_file();
  void cut_into_items(const std::string& name);
  void open(const std::string& name);
  void list_folder(const std::filesystem::path& folder);
  bool is_own(const std::filesystem::path& path) const;
  std::string file_stem_for(const std::string& id);

  BatchGuard& guard_;
  FileGuard standard_output_;
  Cutting cutting_;
  TableOptions table_options_;
  bool files_are_texts_;
  bool gives_one_call_;
  Shard shard_;
  bool names_files_;
  std::vector<std::filesystem::path> own_files_;
  std::deque<std::string> names_;
  std::deque<std::string> files_;
  std::optional<LineItems> lines_;
  std::optional<TableRows> rows_;
  std::vector<Item> first_tables_;
  std::string first_header_;
  int64_t met_ = 0;
  std::unordered_map<uint64_t, uint32_t> uses_of_id_;
};

}  // namespace mpsrun
