// The calls of an item after its first. Each counts as an item for the checks, and its error becomes the item's.
#pragma once

#include "commands/batch/group_runner.h"
#include "commands/batch/item_binder.h"
#include "commands/batch/result_encoder.h"

namespace mpsrun {

// Of a long recording.
void run_further_windows(BoundItem& item, ItemRunner& runner, const ResultEncoder& encoder,
                         const BatchOptions& options);

// Of texts in windows, or with classes. The items' second calls form groups, then their third ones, and so on.
void run_further_texts(std::span<BoundItem> items, const ItemBinder& binder, GroupRunner& groups);

}  // namespace mpsrun
