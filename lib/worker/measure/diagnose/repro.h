// A folder with one operator and its inputs, ready for a bug report.
#pragma once

#include <filesystem>

#include "measure/diagnose/divergence.h"

namespace mpsrun {

// Writes model.pt, inputs.npz, expected.npz and repro.py. Throws CannotWrite.
void write_repro(const std::filesystem::path& folder, const WrongOperator& suspect, const OperatorCall& call,
                 const Device& device);

// Throws CannotWrite now if the folder holds something that write_repro would replace, or cannot be made.
void require_free_folder(const std::filesystem::path& folder);

}  // namespace mpsrun
