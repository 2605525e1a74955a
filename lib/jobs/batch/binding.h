// Turns items into arguments.
#pragma once

#include "jobs/batch/work.h"
#include "values/bind.h"

namespace mpsrun {

class ItemBinder {
 public:
  // Reads the -i flags, which all items share. Throws BadInput.
  explicit ItemBinder(Subject& subject);

  // For any thread. What is wrong with the item is in the result.
  Work bind(Item item) const;

 private:
  void fill(Work& work) const;

  const Subject& subject_;
  InputContext context_;
  Given shared_;
};

}  // namespace mpsrun
