// Which of a module's attributes its methods may change.
#pragma once

#include "graph/ir/program.h"

namespace mpsrun {

struct WeightChanges {
  std::set<std::string> assigned_names;
  std::set<const void*> storages{nullptr};

  // A constant, or an attribute that nothing changes.
  std::optional<c10::IValue> lasting_value(const Value* value, const torch::jit::Module& self) const;
};

// Callers may change the attributes that are `kept`. Nothing if the graphs do not show every change.
std::optional<WeightChanges> find_weight_changes(const std::vector<Program>& methods,
                                                 const std::vector<std::string>& kept = {});

}  // namespace mpsrun
