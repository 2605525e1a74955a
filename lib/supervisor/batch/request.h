// The part of a batch that the worker never sees: where its items come from, and where its lines go.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

namespace mpsrun {

struct Shard {
  int64_t number = 1;
  int64_t count = 1;
};

// How a file is cut into items. Without any of these, it is one item, or holds records.
struct Cutting {
  bool lines = false;
  bool rows = false;
  std::vector<std::string> text_columns;  // One, or a pair.
  std::string id_column;
  std::string label_column;

  bool takes_rows() const { return rows || !text_columns.empty() || !id_column.empty() || !label_column.empty(); }
};

struct BatchRequest {
  std::vector<std::string> sources;
  Cutting cutting;
  bool is_one_call = false;  // The flags give the only item.
  Shard shard;
  std::string results;  // Empty for standard output.
  bool resume = false;
  bool redo_changed = false;
  bool overwrite = false;
  bool lines_in_report = false;                       // In place of standard output.
  std::function<void(const std::string&)> take_line;  // Likewise.
  bool shows_progress = false;
};

}  // namespace mpsrun
