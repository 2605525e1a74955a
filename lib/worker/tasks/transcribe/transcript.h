// A CTC model's outputs as text.
#pragma once

#include "tasks/labels.h"

namespace mpsrun {

// Takes the likeliest token of each frame, and drops repeats and blanks. The frames are all dimensions but the last of
// the first output with a score for each token. Nothing if there is no such output. Throws BadInput if there
// is a transcript for each of the recording's `rows`.
std::optional<std::string> transcript_of(const Leaves& outputs, const std::vector<std::string>& tokens,
                                         const Spelling& spelling, int64_t rows);

}  // namespace mpsrun
