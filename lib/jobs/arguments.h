// Completes the -i flags to a whole call, from the file's examples or from the graph.
#pragma once

#include "jobs/subject.h"
#include "protocol/preprocessing.h"
#include "values/bind.h"

namespace mpsrun {

struct Arguments {
  Stack values;
  std::vector<ValueInfo> info;
  Findings findings;
  std::vector<std::string> inferred;  // The parameters whose shapes come from the graph, and may be wrong.

  // What is wrong with a dtype. It is only raised if the call fails, since a branch may convert the input.
  std::optional<Error> objection;
};

// What the model and the flags say about the inputs.
struct InputContext {
  TensorHints hints;
  Preprocessing preprocessing;
  std::optional<Stack> traced_example;
};
InputContext input_context(Subject& subject);

using BindGiven = std::function<Given(ValueReader& reader)>;

// What `bind` gives, with defaults for the rest. For any thread. Throws BadInput if a parameter is left.
Arguments complete_arguments(const Subject& subject, const InputContext& context, const BindGiven& bind);

// The calls worth trying, likeliest first. Throws BadInput if there is none.
std::vector<Arguments> candidate_arguments(Subject& subject);

}  // namespace mpsrun
