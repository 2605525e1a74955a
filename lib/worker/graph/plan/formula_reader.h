// Reads a piece of a specialized graph as a formula of one tensor.
#pragma once

#include "graph/plan/formula.h"
#include "graph/plan/rewriting.h"

namespace mpsrun {

struct Reading {
  Value* x = nullptr;
  Formula formula{};                   // Of the variable "x", and of "weight" if there is one.
  std::set<double> numbers{};          // The constants in it.
  std::optional<int64_t> dimension{};  // The one that its means are taken along.
  std::optional<at::Tensor> weight{};  // Its one constant that is no number.
};

// Each tensor of the result's sizes from which it follows by a little arithmetic, the earliest first.
std::vector<Reading> read_formulas(Value* result);

Formula mean_of(const Formula& values);
Formula centred(const Formula& values);
Formula clamped(const Formula& values, std::optional<double> least, std::optional<double> most);

}  // namespace mpsrun
