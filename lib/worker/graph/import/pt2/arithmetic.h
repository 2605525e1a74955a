// Python's arithmetic on sizes, and on numbers that were read from tensors.
#pragma once

#include "graph/ir/graph.h"

namespace mpsrun::pt2 {

// Inserts it as TorchScript, whose own operators round and wrap in other ways. Where Python would raise an error, or
// need an integer beyond 64 bits, the graph raises one.
class Arithmetic {
 public:
  // For a function as an export names it, such as "floordiv". Null if it knows none that takes this many operands.
  Value* insert(const std::string& name, std::vector<Value*> operands);

 private:
  double bound_of(const Value* number) const;
  void insert_preconditions(const std::string& name, const std::vector<Value*>& operands) const;

  // The largest magnitude that each result can have. Most arithmetic on sizes then needs no check.
  std::unordered_map<const Value*, double> bounds_;
};

}  // namespace mpsrun::pt2
