// Whisper over a recording of any length, window by window, as in transformers' long-form decoding.
#pragma once

#include "generation/generator.h"
#include "generation/whisper/spectrogram.h"

namespace mpsrun {

// The request's prompt has the recording. Each piece has the cues of one window. Throws Error.
Generated transcribe(Generator& generator, const GenerationRequest& request, const GenerationOptions& options);

}  // namespace mpsrun
