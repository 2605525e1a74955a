// A text is given as a row, of which a sequence-first model would take each token for a text.
#pragma once

#include "data/inputs/text_input.h"
#include "graph/import/loaded_model.h"

namespace mpsrun {

// If the model's example, its layers or a few calls on the CPU show that it is such a model.
std::optional<Error> objection_to_rows(LoadedModel& model, const TensorHints& hints, const TextBinder& binder);

}  // namespace mpsrun
