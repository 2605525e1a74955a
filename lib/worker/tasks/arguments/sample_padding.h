// What a .pt2 file's sample shows of how its texts are padded.
#pragma once

#include "data/inputs/text_input.h"
#include "graph/import/loaded_model.h"

namespace mpsrun {

SamplePadding padding_of_sample(LoadedModel& model, const std::string& ids_name, const TensorHints& hints);

}  // namespace mpsrun
