// What Python gave for the file's sample when `mpsrun export` wrote it.
#pragma once

#include "graph/import/loaded_model.h"
#include "measure/compare/noise.h"

namespace mpsrun {

// Empty if the model carries no sample_outputs.json. Throws BadModelFile if that is malformed.
std::vector<LeafComparison> compare_with_python(const LoadedModel& model, const Leaves& outputs, Criteria criteria,
                                                RoundingNoise& noise);

}  // namespace mpsrun
