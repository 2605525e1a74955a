// The two ways to choose the tokens of an answer that has begun. Both throw Error.
#pragma once

#include "generation/steps.h"

namespace mpsrun {

// The device chooses each, greedily or by chance, and the answer is given out as it grows.
Generated write_token_by_token(Steps& steps);

// Beam search, with the meaning that transformers gives it. The answer is given out at the end.
Generated search_with_beams(Steps& steps);

}  // namespace mpsrun
