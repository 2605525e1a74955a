#include "batch/table_rows.h"

#include "base/json.h"
#include "base/spelled_number.h"
#include "base/text.h"
#include "base/wording.h"
#include "batch/table_header.h"

namespace mpsrun {
namespace {

// Of a table's start and end, these decide its header and its separator.
constexpr uint64_t sampled_bytes = uint64_t{4} << 20U;

bool has_number(const Row& row) {
  return std::ranges::any_of(row.cells, [](const std::string& cell) {
    return read_spelled_number(cell, '.') || read_spelled_number(cell, ',');
  });
}

// The first that a flag names.
std::string telling_column(const Cutting& cutting) {
  if (!cutting.text_columns.empty()) return cutting.text_columns.front();
  return cutting.id_column.empty() ? cutting.label_column : cutting.id_column;
}

}  // namespace

TableRows::TableRows(const std::string& path, const Cutting& cutting, const TableOptions& options)
    : name_(path == "-" ? "stdin" : path) {
  const auto file = std::make_shared<FileWindow>(path);
  about(name_, [&] {
    const std::string start = file->read(0, sampled_bytes);
    if (start.starts_with("PK\3\4"))
      throw Error(ExitCode::BadInput, "it is a workbook or another archive", "Save the sheet as CSV UTF-8.");
    require_text(std::string_view(start).substr(0, start.find('\n')));
    const std::string_view text = without_byte_order_mark(start);
    const uint64_t first = start.size() - text.size();
    const std::string named = telling_column(cutting);
    if (named.empty() || (parse_integer(named) && options.header)) {
      const uint64_t last = file->size() - std::min(file->size() - first, sampled_bytes);
      rows_ = RowReader(file, first, separator_of(file->read(last, sampled_bytes)));
      find_header_above_numbers(options);
    } else {
      const NamedHeader header = header_naming(named, text);
      header_ = header.row.cells;
      rows_ = RowReader(file, first, header.separator);
      while (rows_.line() <= header.row.line) rows_.next();
    }
    for (const std::string& column : cutting.text_columns) text_columns_.push_back(column_named(column));
    if (!cutting.id_column.empty()) id_column_ = column_named(cutting.id_column);
    if (!cutting.label_column.empty()) label_column_ = column_named(cutting.label_column);
    if (text_columns_.empty()) decimal_ = options.decimal ? options.decimal : decimal_mark();
  });
}

void TableRows::find_header_above_numbers(const TableOptions& options) {
  for (RowReader ahead = rows_; options.header != false && !ahead.done(); rows_ = ahead) {
    const Row row = ahead.next().row;
    if (is_blank_row(row)) continue;
    if (options.header ? !header_.empty() : has_number(row)) break;
    header_ = row.cells;
  }
  if (rows_.done() && !options.header && !header_.empty())
    throw Error(ExitCode::BadInput, "it has no row of numbers", "--text-column NAME takes a column of text.");
}

// The first number that can be read in only one way decides it for all rows.
std::optional<char> TableRows::decimal_mark() const {
  for (RowReader rows = rows_; !rows.done();) {
    Row row = rows.next().row;
    keep_only_numbers(row.cells);
    for (const std::string& cell : row.cells) {
      const bool reads_with_point = read_spelled_number(cell, '.').has_value();
      if (reads_with_point != read_spelled_number(cell, ',').has_value()) return reads_with_point ? '.' : ',';
    }
  }
  return std::nullopt;
}

size_t TableRows::column_named(const std::string& name) const {
  const auto is_it = [&](const std::string& cell) { return names_column(cell, name); };
  if (std::ranges::count(header_, name) == 1) return std::ranges::find(header_, name) - header_.begin();
  if (std::ranges::count_if(header_, is_it) == 1) return std::ranges::find_if(header_, is_it) - header_.begin();
  if (std::ranges::any_of(header_, is_it))
    throw Error(ExitCode::BadInput, concat("it has more than one column '", name, '\''));
  if (const int64_t number = parse_integer(name).value_or(0); number > 0) return number - 1;
  throw Error(ExitCode::BadInput, concat("it has no column '", name, '\''), suggest(name, header_));
}

void TableRows::keep_only_numbers(std::vector<std::string>& cells) const {
  for (size_t column = cells.size(); column-- > 0;) {
    if (column == id_column_ || column == label_column_)
      cells.erase(cells.begin() + static_cast<std::ptrdiff_t>(column));
  }
}

void TableRows::fill(Item& item, Row row) const {
  while (row.cells.size() > header_.size() && row.cells.back().empty()) row.cells.pop_back();
  if (!header_.empty() && row.cells.size() > header_.size()) {
    throw Error(ExitCode::BadInput,
                concat("the row on line ", row.line, " has ", count_of(row.cells.size(), "cell"),
                       ", and the header has ", header_.size()),
                "Put double quotes around a cell that holds the separator.");
  }
  const auto cell_at = [&](size_t column) { return column < row.cells.size() ? row.cells[column] : ""; };
  if (id_column_ && !cell_at(*id_column_).empty()) item.id = json_string(cell_at(*id_column_));
  if (label_column_) item.label = trim(cell_at(*label_column_));
  if (label_column_ && item.label.empty())
    throw Error(ExitCode::BadInput, concat("the row on line ", row.line, " has no label"));
  for (const size_t column : text_columns_) {
    const bool is_last_use = column < row.cells.size() && item.texts.size() + 1 == text_columns_.size();
    item.texts.push_back(is_last_use ? std::move(row.cells[column]) : cell_at(column));
    if (trim(item.texts.back()).empty())
      throw Error(ExitCode::BadInput, concat("the row on line ", row.line, " has no text in column ", column + 1));
  }
  if (!text_columns_.empty()) return;
  TableRow numbers{header_, std::move(row.cells), static_cast<int64_t>(row.line), rows_.separator(), decimal_};
  keep_only_numbers(numbers.header);
  keep_only_numbers(numbers.cells);
  item.row = std::move(numbers);
}

std::optional<Item> TableRows::next() {
  while (!rows_.done()) {
    Item item{.id = json_string(concat(name_, ':', rows_.line()))};
    auto [row, defect] = rows_.next();
    if (!defect && is_blank_row(row)) continue;
    try {
      if (defect) throw Error(*defect);
      fill(item, std::move(row));
    } catch (const Error& error) {
      item.defect = error.about(name_).problem();
    }
    return item;
  }
  return std::nullopt;
}

}  // namespace mpsrun
