// Turns a model's weights into constants, and folds what follows from them. Every device gets this, the CPU included.
#pragma once

#include "graph/ir/program.h"
#include "protocol/options.h"
#include "protocol/report.h"

namespace mpsrun {

// Freezes the program and folds its constants and batch norms, unless that is off or impossible.
// The result shares tensors with `program`, whose module loses its methods.
Program freeze_and_fold(const Program& program, Optimization level, Findings& findings);

// The first half of that, for several methods of one module, which go on sharing their state. The attributes
// named in `kept` stay attributes. Returns false if the methods were only made ready for the other passes.
bool freeze(std::vector<Program>& methods, std::vector<std::string> kept, Optimization level, Findings& findings);

}  // namespace mpsrun
