// What `inspect` shows of a file.
#pragma once

#include "graph/import/loaded_model.h"

namespace mpsrun {

// Without loading the model.
Inspection describe_archive(const ModelFile& file);

// That, and its methods, weights and modules. Throws BadModelFile.
Inspection describe_model(const ModelFile& file, bool with_code);

// Both are about the method that is to run.
std::vector<OperatorCount> operators_in(const LoadedModel& model);
std::vector<std::string> state_in(LoadedModel& model);

}  // namespace mpsrun
