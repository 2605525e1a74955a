// An item on its way through the worker.
#pragma once

#include "jobs/arguments.h"
#include "protocol/item.h"

namespace mpsrun {

struct Work {
  Item item;
  Arguments arguments{};
  std::vector<size_t> own{};  // The parameters that the item gives; all items share the others.
  std::string form{};         // Equal for items that can be grouped.
  Leaves outputs{};
  std::optional<Error> error{};
  bool checked = false;
};

}  // namespace mpsrun
