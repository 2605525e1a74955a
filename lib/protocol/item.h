// One item of a batch on its way to the worker, and the answer to it.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "base/error.h"

namespace mpsrun {

struct Item {
  int64_t index = 0;  // Counts the items that are sent.
  std::string id;     // As JSON, since a record's may be a number.
  std::string path{};
  std::string record{};     // In place of a path: the JSON of the record's inputs.
  std::string file_stem{};  // Under --output-dir.
  std::optional<Problem> defect{};
  bool more_follows = false;  // The next is at hand, so a group may wait for it.
  bool suspect = false;       // It was under way when a worker died, and now runs alone.
  bool replay = false;        // It was answered before, and only rebuilds the state.
};

struct Answer {
  int64_t index = 0;
  std::string line;  // Without its newline.
  ExitCode code = ExitCode::Success;
  std::string message{};
  bool checked = false;
};

// The line of an item that failed.
Answer failed_answer(const Item& item, const Error& error);

}  // namespace mpsrun
