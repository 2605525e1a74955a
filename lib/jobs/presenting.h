// What the flags and the model's extra files say about its inputs and outputs.
#pragma once

#include "formats/output_file.h"
#include "jobs/subject.h"
#include "values/labels.h"

namespace mpsrun {

// The flags, over the file's preprocess.json. Throws BadModelFile if that is malformed.
Preprocessing preprocessing_of(const Subject& subject);

// With --labels, or else the file's labels.txt or labels.json.
Ranking ranking_of(const Subject& subject);

MediaOutput media_output(const Subject& subject);

// A recording keeps its input's rate unless --output-rate gives another.
MediaOutput with_rate_of(const std::vector<ValueInfo>& inputs, MediaOutput media);

}  // namespace mpsrun
