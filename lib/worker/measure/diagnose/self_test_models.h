// One small model of each family, for the self-test to run as it would a user's.
#pragma once

#include <filesystem>

namespace mpsrun {

// Writes FAMILY.pt, and a folder FAMILY with its items; and decoder.pt, which generates letters. Throws CannotWrite.
void write_self_test_models(const std::filesystem::path& folder);

}  // namespace mpsrun
