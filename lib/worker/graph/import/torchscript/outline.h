// What the text of an archive's code tells, for a file that does not load.
#pragma once

#include "data/formats/zip.h"
#include "protocol/inspection.h"

namespace mpsrun::torchscript {

// Those of the top module.
std::vector<MethodInfo> methods_in_code(const ZipReader& archive);

std::vector<std::string> missing_operators_in_code(const ZipReader& archive);

}  // namespace mpsrun::torchscript
