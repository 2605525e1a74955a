// Long texts wait in temporary files, so that the items under way take little memory.
#pragma once

#include "base/whole_file.h"
#include "protocol/item.h"

namespace mpsrun {

class LongTexts {
 public:
  // Moves the item's texts to its `text_files`, if one is long. Throws CannotWrite.
  void put_aside(Item& item);

  // When no worker will get the item again.
  static void forget(const Item& item);

 private:
  std::optional<TemporaryFolder> folder_;
  int64_t count_ = 0;
};

}  // namespace mpsrun
