// One line of JSON Lines as an item.
#pragma once

#include "batch/request.h"
#include "protocol/item.h"

namespace mpsrun {

// `place` is FILE:LINE. The columns of `cutting` are keys. What is wrong with the line is the item's defect.
Item item_of_record(std::string line, const std::string& place, int64_t line_number, const Cutting& cutting);

}  // namespace mpsrun
