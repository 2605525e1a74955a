// Makes a graph refuse by itself the inputs that its export was not made for, as a fixed file must.
#pragma once

#include "graph/import/pt2/input_rules.h"
#include "graph/ir/graph.h"

namespace mpsrun::pt2 {

// `leaves` has a value for each of the signature's inputs.
void insert_input_checks(const Signature& signature, const InputRules& rules, const std::vector<Value*>& leaves);

}  // namespace mpsrun::pt2
