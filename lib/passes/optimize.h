// The tuning that every device gets, the CPU included.
#pragma once

#include "passes/program.h"
#include "protocol/job.h"
#include "protocol/report.h"

namespace mpsrun {

// Freezes the program and folds its constants and batch norms, unless that is off or impossible.
// The result shares tensors with `program`, whose module loses its methods.
Program optimize(Program program, Optimization level, Findings& findings);

// Dropout and batch norm nodes that a trace recorded in training mode.
std::vector<const Node*> nodes_in_training_mode(Graph& graph);

}  // namespace mpsrun
