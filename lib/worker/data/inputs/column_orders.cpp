#include "data/inputs/column_orders.h"

#include <ATen/ops/tensor.h>

#include "base/error.h"
#include "base/text.h"
#include "base/wording.h"

namespace mpsrun {
namespace {

// Case counts only where it tells two of the columns apart.
std::vector<std::string> comparable(const std::vector<std::string>& names) {
  const std::vector<std::string> lower = texts_of(names, lowercase);
  return std::set(lower.begin(), lower.end()).size() == names.size() ? lower : names;
}

}  // namespace

void ColumnOrders::learn(const std::map<std::string, std::vector<std::string>>& headers) {
  const std::scoped_lock lock(mutex_);
  orders_.insert(headers.begin(), headers.end());
}

void ColumnOrders::arrange(const std::string& input, Table& table) const {
  std::unique_lock lock(mutex_);
  if (table.columns.empty() || !orders_.contains(input)) return;
  const std::vector<std::string> first = orders_.at(input);
  lock.unlock();

  const std::vector<std::string> wanted = comparable(first);
  const std::vector<std::string> own = comparable(table.columns);
  std::vector<int64_t> places;
  bool has_moved = false;
  for (size_t i = 0; i < wanted.size(); ++i) {
    const bool stays = i < own.size() && own[i] == wanted[i];
    const auto count = std::ranges::count(own, wanted[i]);
    has_moved = has_moved || (count > 0 && !stays);
    if (count == 1) places.push_back(std::ranges::find(own, wanted[i]) - own.begin());
  }
  if (!has_moved) return;
  if (places.size() != own.size() || !std::ranges::is_permutation(own, wanted)) {
    throw Error(
        ExitCode::BadInput,
        concat("its columns are ", list_some(table.columns, 8), ", and the first table's are ", list_some(first, 8)),
        "--columns names those to use, in their order.");
  }
  table.values = table.values.index_select(1, at::tensor(places));
  table.reading += "; put in the first table's order";
}

}  // namespace mpsrun
