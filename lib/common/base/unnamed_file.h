// A temporary file that has no name, and so ends with its process, however that ends.
#pragma once

#include "base/descriptor.h"

namespace mpsrun {

// Both throw CannotWrite.
Descriptor make_unnamed_file();
void append_to_unnamed_file(const Descriptor& file, std::string_view bytes);

}  // namespace mpsrun
