// Walks the frames of an MP3 file and the pages of an Ogg file. libsndfile would play some part of a damaged one, and
// stops early in some that are sound.
#pragma once

#include <cstdint>

#include "base/descriptor.h"

namespace mpsrun {

// The samples of each channel, but for a few frames at the ends. Throws BadInput.
int64_t least_samples_of_mp3(const Descriptor& file);

// Whether further streams follow its first ones. Throws BadInput.
bool is_chained_ogg(const Descriptor& file);

}  // namespace mpsrun
