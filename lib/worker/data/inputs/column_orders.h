// Gives all the tables of a batch one order of columns for each input.
#pragma once

#include <map>
#include <mutex>
#include <string>
#include <vector>

#include "data/formats/table.h"

namespace mpsrun {

// For any thread.
class ColumnOrders {
 public:
  // The first header that an input is given sets its order.
  void learn(const std::map<std::string, std::vector<std::string>>& headers);

  // Moves the columns into the input's order. Throws BadInput if only some of their names pair up, in other places.
  void arrange(const std::string& input, Table& table) const;

 private:
  mutable std::mutex mutex_;
  std::map<std::string, std::vector<std::string>> orders_;
};

}  // namespace mpsrun
