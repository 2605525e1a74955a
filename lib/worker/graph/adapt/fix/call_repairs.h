// The repairs of a .pt2, by the names of its calls' results. The model must be loaded for rewriting.
#pragma once

#include "graph/adapt/adapt.h"

namespace mpsrun {

// Work in a dtype that MPS lacks is not listed, since the file records every dtype.
struct CallRepairs {
  std::set<std::string> on_host;
  std::set<std::string> contiguous;
  std::set<std::string> in_float32;
  Findings findings;  // About the fallbacks that the run did not need.
};

// `adapted` has run on `inputs`. The file also keeps the calls that freezing has folded away, and so those are tried
// too.
CallRepairs repairs_by_call(LoadedModel& model, const Stack& inputs, const AdaptedModel& adapted);

}  // namespace mpsrun
