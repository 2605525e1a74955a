// The rows of a table as the items of a batch.
#pragma once

#include "batch/request.h"
#include "batch/row_reader.h"
#include "protocol/item.h"
#include "protocol/preprocessing.h"

namespace mpsrun {

class TableRows {
 public:
  // Finds the file's header. Throws BadInput.
  TableRows(const std::string& path, const Cutting& cutting, const TableOptions& options);

  // A row that cannot be read is an item with a defect. Throws BadInput if the file changes.
  std::optional<Item> next();

 private:
  void find_header_above_numbers(const TableOptions& options);
  std::optional<char> decimal_mark() const;
  size_t column_named(const std::string& name) const;
  void keep_only_numbers(std::vector<std::string>& cells) const;
  void fill(Item& item, Row row) const;

  std::string name_;
  RowReader rows_;
  std::vector<std::string> header_;
  std::vector<size_t> text_columns_;
  std::optional<size_t> id_column_;
  std::optional<size_t> label_column_;
  std::optional<char> decimal_;
};

}  // namespace mpsrun
