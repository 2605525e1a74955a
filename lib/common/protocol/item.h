// One item of a batch on its way to the worker, and the answer to it.
#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "base/error.h"

namespace mpsrun {

// One row of a table of numbers, with what the whole table tells about it.
struct TableRow {
  std::vector<std::string> header{};
  std::vector<std::string> cells{};
  int64_t line = 0;
  char separator = ',';
  std::optional<char> decimal{};
};

struct Item {
  int64_t index = 0;  // Counts the items that are sent.
  std::string id;     // As JSON, since a record's may be a number.
  std::string path{};
  std::string record{};                     // In place of a path: the JSON of the record's inputs.
  std::vector<std::string> texts{};         // In place of either, or beside a record: one text, or a pair.
  std::vector<std::string> text_files{};    // In place of the texts, if they are long.
  std::string messages{};                   // In place of any of those: the JSON of a conversation.
  std::vector<std::string> request_keys{};  // Those of its record that a service for generation would follow.
  std::optional<TableRow> row{};
  std::string label{};      // The true one, for `compare`.
  std::string file_stem{};  // Under --output-dir.
  std::optional<Problem> defect{};
  std::set<std::string> files{};  // Those that it names. Only the supervisor knows them.
  bool keeps_files = false;       // Files of its stem were there before, and must not be changed.
  bool keeps_answer = false;      // The same for a .txt or .png file, which some tasks write unless a format is named.
  bool more_follows = false;      // The next is at hand, so a group may wait for it.
  bool suspect = false;           // It was under way when a worker died, and now runs alone.
  bool rebuilds_state = false;    // It was answered before, and runs again only for that.
  bool sets_columns = false;      // It gets no answer, and is only read for the order of its tables' columns.
  bool is_whole_call = false;     // The flags give it, as they do under `run`.
};

// The supervisor sends this many items from the oldest unanswered one on, without waiting for any answer.
inline int64_t items_under_way(int64_t batch_size) { return 64 + 8 * batch_size; }

struct ItemResult {
  int64_t index = 0;
  std::string line;  // Without its newline.
  ExitCode code = ExitCode::Success;
  std::string message{};
  bool checked = false;
  bool worker_has_grown = false;  // Past the limit, so that a new one should take the next items.
};

// The line of an item that failed.
ItemResult failed_result(const Item& item, const Error& error);

}  // namespace mpsrun
