#include "batch/table_rows.h"

#include "base/file.h"
#include "base/json.h"
#include "base/spelled_number.h"
#include "base/text.h"
#include "base/wording.h"

namespace mpsrun {
namespace {

// Titles and notes may stand above a header.
constexpr int most_rows_above_header = 20;

bool is_blank(const Row& row) {
  return std::ranges::all_of(row.cells, [](const std::string& cell) { return trim(cell).empty(); });
}

bool has_number(const Row& row) {
  return std::ranges::any_of(row.cells, [](const std::string& cell) {
    return read_spelled_number(cell, '.') || read_spelled_number(cell, ',');
  });
}

std::optional<Row> next_readable(RowSplitter& rows) {
  try {
    return rows.next_row();
  } catch (const Error&) {
    return std::nullopt;
  }
}

bool names(const std::string& cell, const std::string& name) { return lowercase(trim(cell)) == lowercase(trim(name)); }

void drop_column(std::vector<std::string>& cells, std::optional<size_t> column) {
  if (column && *column < cells.size()) cells.erase(cells.begin() + static_cast<std::ptrdiff_t>(*column));
}

}  // namespace

TableRows::TableRows(const std::string& path, const Cutting& cutting, const TableOptions& options)
    : name_(path == "-" ? "stdin" : path),
      text_(read_file(path == "-" ? "/dev/stdin" : path, ExitCode::BadInput)),
      rows_("", ',') {
  about(name_, [&] {
    if (text_.starts_with("PK\3\4"))
      throw Error(ExitCode::BadInput, "it is a workbook or another archive", "Save the sheet as CSV UTF-8.");
    require_text(std::string_view(text_).substr(0, text_.find('\n')));
    text_ = std::string(without_byte_order_mark(text_));
    const std::string named = cutting.text_columns.empty() ? cutting.id_column : cutting.text_columns.front();
    if (named.empty() || (parse_integer(named) && options.header)) {
      find_header_above_numbers(options);
    } else {
      find_header_naming(named);
    }
    for (const std::string& column : cutting.text_columns) text_columns_.push_back(column_named(column));
    if (!cutting.id_column.empty()) id_column_ = column_named(cutting.id_column);
    if (text_columns_.empty()) decimal_ = options.decimal ? options.decimal : decimal_mark();
  });
}

// Text holds any punctuation, so the header decides the separator: it is the one that finds the column among the most.
void TableRows::find_header_naming(const std::string& column) {
  std::vector<std::string> widest;
  for (const char separator : {'\n', '\t', ';', ',', '|'}) {
    RowSplitter rows(text_, separator);
    for (int i = 0; i < most_rows_above_header && !rows.done(); ++i) {
      const Row row = next_readable(rows).value_or(Row());
      if (i == 0 && row.cells.size() > widest.size()) widest = row.cells;
      if (std::ranges::none_of(row.cells, [&](const std::string& cell) { return names(cell, column); })) continue;
      const bool is_better = header_.empty() || rows.line() < rows_.line() ||
                             (rows.line() == rows_.line() && row.cells.size() > header_.size());
      if (is_better) std::tie(header_, separator_, rows_) = std::tuple(row.cells, separator, rows);
      break;
    }
  }
  if (!header_.empty()) return;
  throw Error(
      ExitCode::BadInput, concat("it has no column '", column, '\''),
      parse_integer(column) ? "With a column's number, say --header yes or --header no." : suggest(column, widest));
}

void TableRows::find_header_above_numbers(const TableOptions& options) {
  separator_ = separator_of(text_);
  rows_ = RowSplitter(text_, separator_);
  for (RowSplitter ahead = rows_; options.header != false && !ahead.done(); rows_ = ahead) {
    const Row row = next_readable(ahead).value_or(Row());
    if (is_blank(row)) continue;
    if (options.header ? !header_.empty() : has_number(row)) break;
    header_ = row.cells;
  }
  if (rows_.done() && !options.header && !header_.empty())
    throw Error(ExitCode::BadInput, "it has no row of numbers", "--text-column NAME takes a column of text.");
}

// The first number that can be read in only one way decides it for all rows.
std::optional<char> TableRows::decimal_mark() const {
  for (RowSplitter rows = rows_; !rows.done();) {
    Row row = next_readable(rows).value_or(Row());
    drop_column(row.cells, id_column_);
    for (const std::string& cell : row.cells) {
      const bool reads_with_point = read_spelled_number(cell, '.').has_value();
      if (reads_with_point != read_spelled_number(cell, ',').has_value()) return reads_with_point ? '.' : ',';
    }
  }
  return std::nullopt;
}

size_t TableRows::column_named(const std::string& name) const {
  const auto is_it = [&](const std::string& cell) { return names(cell, name); };
  if (std::ranges::count(header_, name) == 1) return std::ranges::find(header_, name) - header_.begin();
  if (std::ranges::count_if(header_, is_it) == 1) return std::ranges::find_if(header_, is_it) - header_.begin();
  if (std::ranges::any_of(header_, is_it))
    throw Error(ExitCode::BadInput, concat("it has more than one column '", name, '\''));
  if (const int64_t number = parse_integer(name).value_or(0); number > 0) return number - 1;
  throw Error(ExitCode::BadInput, concat("it has no column '", name, '\''), suggest(name, header_));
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
  for (const size_t column : text_columns_) {
    item.texts.push_back(cell_at(column));
    if (trim(item.texts.back()).empty())
      throw Error(ExitCode::BadInput, concat("the row on line ", row.line, " has no text in column ", column + 1));
  }
  if (!text_columns_.empty()) return;
  TableRow numbers{header_, std::move(row.cells), static_cast<int64_t>(row.line), separator_, decimal_};
  drop_column(numbers.header, id_column_);
  drop_column(numbers.cells, id_column_);
  item.row = std::move(numbers);
}

std::optional<Item> TableRows::next() {
  while (!rows_.done()) {
    Item item{.id = json_string(concat(name_, ':', rows_.line()))};
    try {
      Row row = rows_.next_row();
      if (is_blank(row)) continue;
      fill(item, std::move(row));
    } catch (const Error& error) {
      item.defect = error.about(name_).problem();
    }
    return item;
  }
  return std::nullopt;
}

}  // namespace mpsrun
