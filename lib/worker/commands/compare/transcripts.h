// `compare` for two models that transcribe, of any kind: Whisper, or with CTC.
#pragma once

#include "commands/compare/side.h"

namespace mpsrun {

bool transcribes(const OpenedSide& side);

// What a line says of them.
std::string word_error_members(const std::string& first, const std::string& second);

// For a pair with a Whisper, which has no outputs to compare but its text.
void compare_transcripts(OpenedSide& first_side, OpenedSide& second_side, Context& context);

}  // namespace mpsrun
