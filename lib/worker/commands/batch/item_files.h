// The files that an item gets under --output-dir.
#pragma once

#include <functional>

#include "protocol/item.h"
#include "protocol/job.h"

namespace mpsrun {

// Returns the path, in which `ending` follows the item's stem. Throws CannotWrite, also for an earlier file that
// differs.
std::string save_for(const Item& item, const BatchOptions& options, const std::string& ending,
                     const std::function<std::string(const std::string& path)>& encode);

}  // namespace mpsrun
