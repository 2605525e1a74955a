// What the flags and the model's extra files say about its outputs.
#pragma once

#include "data/formats/output_file.h"
#include "graph/import/loaded_model.h"
#include "protocol/preprocessing.h"

namespace mpsrun {

MediaOutput media_output(const LoadedModel& model, const PreprocessingFlags& flags, std::optional<int64_t> output_rate);

// A recording keeps its input's rate unless --output-rate gives another.
MediaOutput with_rate_of(const std::vector<ValueInfo>& inputs, MediaOutput media);

}  // namespace mpsrun
