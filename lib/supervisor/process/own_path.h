#pragma once

#include <filesystem>

namespace mpsrun {

// The running executable, with symbolic links resolved.
std::filesystem::path own_path();

}  // namespace mpsrun
