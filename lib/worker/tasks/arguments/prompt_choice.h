// What goes before each text: the model's default prompt, that of --prompt, or --prefix.
#pragma once

#include "tasks/arguments/task.h"

namespace mpsrun {

// Throws BadInput for a prompt that the model lacks, or a task whose offsets it would move.
TextFraming chosen_framing(const ModelTask& task, const TextOptions& options);

// Names the model's prompts, unless a flag has chosen.
Findings unchosen_prompts(const ModelTask& task, const TextOptions& options);

}  // namespace mpsrun
