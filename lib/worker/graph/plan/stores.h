// The stores of a graph with pure updates, and how an engine carries them out. A cache is updated in place, as soon as
// the graph gets there. Any other tensor gets its new value when the call has succeeded.
#pragma once

#include "graph/ir/program.h"

namespace mpsrun {

struct Store {
  Value* target = nullptr;
  Value* value = nullptr;
  std::vector<Node*> updates{};  // From the one to the other. Empty unless they may all work in place.
  bool is_repeatable = true;     // A second try of the call gives the same, wherever the first one stopped.

  bool is_in_place() const { return !updates.empty(); }
  size_t bytes() const;

  // A copy then costs less than a kernel's start.
  bool is_small() const { return bytes() <= size_t{64} << 10U; }
};

// Its result is its first operand with some elements replaced. An in-place operator counts as its plain form.
bool replaces_a_part(const Node& node);

// Empty for a graph that was not functionalized.
std::vector<Store> stores_of(Graph& graph);

// Gives a copy to what needs a tensor's old value after its store. No rewrite may follow this one.
void keep_old_values(Graph& graph);

// For libtorch: a copy that keeps old values, and whose updates are in-place operators where they may be.
Program writing_in_place(const Program& program);

// A copy of such a program that ends with the stores that are left, and so needs no caller to make them.
Program with_inline_stores(const Program& program);

}  // namespace mpsrun
