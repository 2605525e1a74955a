// Turns items into arguments.
#pragma once

#include "commands/batch/bound_item.h"
#include "commands/batch/text_padding.h"
#include "data/inputs/bind.h"
#include "graph/adapt/retype.h"
#include "protocol/job.h"

namespace mpsrun {

// From nothing but the id, so that no position, shard or restart changes an item's random numbers.
uint64_t seed_of(const Item& item, uint64_t seed);

class ItemBinder {
 public:
  // Reads the -i flags, which all items share. Throws BadInput.
  ItemBinder(LoadedModel& model, const Job& job, const Device& device);

  // From now on texts are padded, if the file or a flag allows it. Returns why they are not.
  Findings try_padding(LoadedModel& model, CpuReference& cpu);

  // For any thread. What is wrong with the item is in the result.
  BoundItem bind(Item item) const;

  // Another of the calls that an item's text takes, as an item of its own.
  BoundItem further_call(const BoundItem& first, size_t index) const;

  // Tables that are bound after this take the order of this item's columns, unless an earlier call has set one.
  void learn_columns(const Item& item);

 private:
  Given read(const Item& item, ValueReader& reader) const;
  Given read_file_item(const std::string& path, ValueReader& reader) const;
  std::vector<TextParts> after_shared_text(const std::vector<TextParts>& own) const;
  void fill(BoundItem& bound) const;
  void finish(BoundItem& bound) const;

  const LoadedModel& model_;
  const Job& job_;
  InputContext context_;
  std::optional<DtypeCast> dtype_cast_;
  Given shared_;
  ColumnOrders column_orders_;
  std::optional<TextPadding> padding_;
};

}  // namespace mpsrun
