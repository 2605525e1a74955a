// What the flags and the model's extra files say about its outputs.
#pragma once

#include "data/formats/output_file.h"
#include "data/inputs/prepared.h"
#include "graph/import/loaded_model.h"
#include "protocol/preprocessing.h"

namespace mpsrun {

MediaOutput media_output(const LoadedModel& model, const PreprocessingFlags& flags, std::optional<int64_t> output_rate);

// With what one call's inputs say. A recording keeps its input's rate unless --output-rate gives another.
MediaOutput for_inputs(const std::vector<ValueInfo>& inputs, const Prepared& prepared, MediaOutput media);

}  // namespace mpsrun
