// The part of a batch that the worker never sees: where its items come from, and where its lines go.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace mpsrun {

struct Shard {
  int64_t number = 1;
  int64_t count = 1;
};

struct BatchRequest {
  std::vector<std::string> sources;
  Shard shard;
  std::string results;  // Empty for standard output.
  bool resume = false;
  bool overwrite = false;
  bool lines_in_report = false;  // In place of standard output.
  bool shows_progress = false;
};

}  // namespace mpsrun
