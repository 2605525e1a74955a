// The tokenizer of --tokenizer, or else the one that the model carries.
#pragma once

#include "data/inputs/text_input.h"
#include "graph/import/loaded_model.h"
#include "protocol/options.h"

namespace mpsrun {

// The model must outlive the result. Throws BadInput if the flag's file cannot be used.
std::shared_ptr<const TextBinder> text_binder_for(LoadedModel& model, const TensorHints& hints,
                                                  const TextOptions& options, const TextFraming& framing);

}  // namespace mpsrun
