// The span of a passage that answers a question.
#pragma once

#include "data/inputs/text_calls.h"
#include "protocol/answer.h"

namespace mpsrun {

// From the logits for a start and for an end: two outputs, or the two columns of one. Nothing if there are none.
std::optional<TaskAnswer> answer_to_question(const Leaves& outputs, const TextCalls& calls, const TextWindows& windows);

}  // namespace mpsrun
