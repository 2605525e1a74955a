// What reads each tensor of a trace, for a handler that chooses by what follows.
#pragma once

#include <unordered_map>

#include "engine/mlx/module/library.h"

namespace mpsrun::lowering {

// Those in its arguments and their lists, as often as they are given.
std::vector<Tensor> operands_of(const Operation& operation);

class Readers {
 public:
  Readers() = default;
  explicit Readers(const Trace& trace);

  // One for each time that it is read. Null stands for the trace's caller.
  std::vector<const Operation*> of(const Tensor& tensor) const;

 private:
  std::unordered_map<int64_t, std::vector<const Operation*>> by_id_;
};

}  // namespace mpsrun::lowering
