// A token classifier's outputs as spans of its text, as transformers' pipeline gives them with the strategy "simple".
#pragma once

#include "data/inputs/text_calls.h"
#include "protocol/answer.h"

namespace mpsrun {

// From the first output with a score for each token and label. Nothing if there is none.
std::optional<std::vector<Entity>> entities_in(const Leaves& outputs, const TextCalls& calls,
                                               const TextWindows& windows, const std::vector<std::string>& labels);

}  // namespace mpsrun
