// The items of a batch, in an order that is the same on every machine.
#pragma once

#include <deque>
#include <filesystem>
#include <unordered_map>

#include "batch/line_reader.h"
#include "batch/request.h"
#include "protocol/item.h"
#include "protocol/job.h"

namespace mpsrun {

class Sources {
 public:
  Sources(const BatchRequest& request, const Job& job);

  // The shard's next item. Nothing at the end, or if a pipe has none yet. Throws BadInput.
  std::optional<Item> next();

  bool ended() const { return names_.empty() && files_.empty() && !records_; }

  // The descriptor that the next item must come from, or -1.
  int awaited() const { return records_ ? records_->descriptor() : -1; }

  // Items met so far, in all shards.
  int64_t met() const { return met_; }

 private:
  std::optional<Item> next_of_any_shard();
  std::optional<Item> next_record();
  void open(const std::string& name);
  void list_folder(const std::filesystem::path& folder);
  bool is_own(const std::filesystem::path& path) const;
  std::string file_stem_for(const std::string& id);

  Shard shard_;
  bool names_files_;
  std::vector<std::filesystem::path> own_files_;
  std::deque<std::string> names_;
  std::deque<std::string> files_;
  std::optional<LineReader> records_;
  std::string records_name_;
  int64_t line_ = 0;
  int64_t met_ = 0;
  std::unordered_map<uint64_t, uint32_t> uses_of_id_;
};

}  // namespace mpsrun
