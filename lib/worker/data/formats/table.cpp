#include "data/formats/table.h"

#include <ATen/ops/empty.h>

#include <numeric>
#include <span>

#include "base/error.h"
#include "base/spelled_number.h"
#include "base/text.h"
#include "base/wording.h"

namespace mpsrun {
namespace {

bool is_number(const std::string& cell) { return read_spelled_number(cell, '.') || read_spelled_number(cell, ','); }

// Words that stand in for a value, and numbers with a unit, belong to the data: no header hides them.
bool is_data(const std::string& cell) {
  static const std::set<std::string> missing{"na",   "n/a",     "null",    "none",  "-",    "?",
                                             "#n/a", "#value!", "#div/0!", "#num!", "#ref!"};
  const size_t digit = cell.find_first_of("0123456789");
  const auto is_letter = [](unsigned char c) { return std::isalpha(c) != 0; };
  return is_number(cell) || missing.contains(lowercase(cell)) || digit == 0 ||
         (digit != std::string::npos && std::ranges::none_of(cell, is_letter));
}

// Without the empty cells at its end.
size_t width_of(const Row& row) {
  size_t width = row.cells.size();
  while (width > 0 && row.cells[width - 1].empty()) --width;
  return width;
}

bool is_all_text(const Row& row) { return std::ranges::none_of(row.cells, is_data); }

bool counts_from_zero(const Row& row, size_t first) {
  for (size_t i = first; i < width_of(row); ++i) {
    if (row.cells[i] != std::to_string(i - first)) return false;
  }
  return width_of(row) > first;
}

class Reader {
 public:
  Reader(Cells cells, const TableOptions& options)
      : rows_(std::move(cells.rows)), separator_(cells.separator), options_(options) {}

  Table read() {
    if (rows_.empty()) throw Error(ExitCode::BadInput, "it is empty");
    width_ = usual_width();
    take_header();
    if (rows_.empty())
      throw Error(ExitCode::BadInput, "it has no row of numbers",
                  "mpsrun reads tensor files, images, audio, tables and JSON.");
    require_equal_widths();
    choose_columns();
    Table table{numbers(decimal_mark()), {}, {}};
    for (const size_t column : columns_) {
      if (header_) table.columns.push_back(header_->cells[column]);
    }
    if (header_) remarks_.insert(remarks_.begin(), "columns " + list_some(table.columns, 8));
    table.reading = join(remarks_, "; ");
    return table;
  }

 private:
  size_t usual_width() const {
    std::map<size_t, size_t, std::greater<>> counts;
    for (const Row& row : rows_) counts[width_of(row)] += is_all_text(row) ? 0 : 1;
    return std::ranges::max_element(counts, {}, [](const auto& entry) { return entry.second; })->first;
  }

  // pandas writes an unnamed index column, and numbers the columns that have no names.
  static bool is_header(const Row& row) {
    return is_all_text(row) || (row.cells.front().empty() && counts_from_zero(row, 1));
  }

  // A row such as "Exported on;2024", which has numbers too, is a title only above a header.
  size_t rows_above_data() const {
    size_t count = 0;
    for (size_t i = 0; i < rows_.size(); ++i) {
      if (is_header(rows_[i])) {
        count = i + 1;
      } else if (width_of(rows_[i]) >= width_ || is_number(rows_[i].cells.front())) {
        break;
      }
    }
    return count;
  }

  void take_header() {
    size_t above = rows_above_data();
    // Among spaces, a title has a cell for each word.
    const auto as_wide = [&](const Row& row) {
      return separator_ == ' ' ? width_of(row) == width_ : width_of(row) >= width_;
    };
    if (options_.header == true && std::none_of(rows_.data(), rows_.data() + above, as_wide))
      above = static_cast<size_t>(std::ranges::find_if(rows_, as_wide) - rows_.begin()) + 1;
    for (const Row& row : std::span(rows_).first(above)) {
      if (as_wide(row)) header_ = row;
    }
    if (header_ && options_.header == false) throw at_row(*header_, "is text, and --header no says that there is none");
    if (header_) remarks_.push_back(concat("header in row ", header_->line));
    const size_t titles = header_ ? above - 1 : above;
    if (titles > 0) remarks_.push_back(count_of(titles, "title line") + " skipped");
    rows_.erase(rows_.begin(), rows_.begin() + static_cast<std::ptrdiff_t>(above));
    if (!header_ && !rows_.empty()) require_plain_start(above > 0);
  }

  void require_plain_start(bool has_title) {
    const auto is_integer = [](const std::string& cell) { return parse_integer(cell).has_value(); };
    const auto all_integers = [&](const Row& row) { return std::ranges::all_of(row.cells, is_integer); };
    if (!options_.header && width_ > 1 && counts_from_zero(rows_.front(), 0) && rows_.size() > 1 &&
        std::none_of(rows_.begin() + 1, rows_.end(), all_integers)) {
      throw at_row(rows_.front(), "counts from 0, so it may be the header that pandas writes",
                   "Say which with --header yes or --header no.");
    }
    if (!has_title || separator_ != ',' || width_ != 2 || !std::ranges::all_of(rows_, all_integers) ||
        options_.decimal == '.')
      return;
    if (!options_.decimal) {
      throw at_row(rows_.front(), "may be two numbers, or one with a decimal comma under the one name above it",
                   "Say which with --decimal point or --decimal comma.");
    }
    for (Row& row : rows_) row.cells = {join(row.cells, ",")};
    width_ = 1;
  }

  void require_equal_widths() {
    if (header_) width_ = width_of(*header_);
    for (Row& row : rows_) {
      if (width_of(row) > width_ || row.cells.size() < width_) {
        throw at_row(row, concat("has ", count_of(width_of(row), "cell"), ", and ",
                                 header_ ? "the header has " : "most have ", width_));
      }
    }
  }

  size_t column_named(const std::string& name) const {
    const std::vector<std::string> names = header_ ? header_->cells : std::vector<std::string>();
    const auto same = [&](const std::string& other) { return lowercase(other) == lowercase(name); };
    if (std::ranges::count(names, name) == 1)
      return static_cast<size_t>(std::ranges::find(names, name) - names.begin());
    if (std::ranges::count_if(names, same) == 1)
      return static_cast<size_t>(std::ranges::find_if(names, same) - names.begin());
    const int64_t number = parse_integer(name).value_or(0);
    if (number >= 1 && std::cmp_less_equal(number, width_)) return static_cast<size_t>(number - 1);
    throw Error(ExitCode::BadInput,
                concat("it has ", std::ranges::any_of(names, same) ? "more than one" : "no", " column '", name, '\''),
                header_ ? suggest(name, names) : concat("It has no header, and ", count_of(width_, "column"), '.'));
  }

  void choose_columns() {
    for (const std::string& name : options_.columns) columns_.push_back(column_named(name));
    if (!columns_.empty()) return;
    const bool has_index = header_ && width_ > 1 && (header_->cells[0].empty() || header_->cells[0] == "Unnamed: 0");
    if (has_index) remarks_.emplace_back("the unnamed index column left out");
    columns_.resize(width_ - (has_index ? 1 : 0));
    std::iota(columns_.begin(), columns_.end(), has_index ? 1 : 0);
  }

  // Where "1.234" or "1,234" is all that there is to go by, the separator decides if it can.
  char decimal_mark() {
    if (options_.decimal) return *options_.decimal;
    const Row* unclear = nullptr;
    std::string example;
    for (const Row& row : rows_) {
      for (const size_t column : columns_) {
        const std::string& cell = row.cells[column];
        const auto with_point = read_spelled_number(cell, '.');
        const auto with_comma = read_spelled_number(cell, ',');
        if (with_point.has_value() != with_comma.has_value()) return with_point ? '.' : ',';
        if (unclear == nullptr && with_point != with_comma && cell.find_first_of(".,") != std::string::npos)
          std::tie(unclear, example) = std::pair(&row, cell);
      }
    }
    const bool semicolons = separator_ == ';' && width_ > 1;
    if (unclear == nullptr || semicolons == contains(example, ",")) return semicolons ? ',' : '.';
    throw at_row(*unclear, concat("has '", example, "', whose mark may be for decimals or for thousands"),
                 "Name the decimal mark with --decimal point or --decimal comma.");
  }

  at::Tensor numbers(char mark) {
    at::Tensor reals = at::empty({std::ssize(rows_), std::ssize(columns_)}, at::kDouble);
    at::Tensor integers = at::empty(reals.sizes(), at::kLong);
    auto* real = reals.mutable_data_ptr<double>();
    auto* integer = integers.mutable_data_ptr<int64_t>();
    bool whole = true;
    for (const Row& row : rows_) {
      for (const size_t column : columns_) {
        const auto number = read_spelled_number(row.cells[column], mark);
        if (!number) throw not_a_number(row, column, mark);
        *real++ = number->real;
        *integer++ = number->integer.value_or(0);
        whole = whole && number->integer;
      }
    }
    if (mark == ',' && !whole) remarks_.emplace_back("decimal commas");
    return whole ? integers : reals;
  }

  Error not_a_number(const Row& row, size_t column, char mark) const {
    const std::string& cell = row.cells[column];
    const std::string place =
        concat("in column ", column + 1, header_ ? concat(" (", header_->cells[column], ')') : "");
    if (cell.empty())
      return at_row(row, "has no value " + place, "Fill it in, write NaN, or leave the column out with --columns.");
    if (is_number(cell))
      return at_row(
          row, concat("has '", cell, "' ", place, ", but the decimal mark is a ", mark == '.' ? "point" : "comma"));
    return at_row(row, concat("has '", excerpt(cell), "' ", place, ", which is not a number"),
                  &row == rows_.data() && !header_
                      ? "If that row is a header, add --header yes. --columns chooses columns."
                      : "--columns chooses the columns to use.");
  }

  static Error at_row(const Row& row, const std::string& cause, const std::string& hint = {}) {
    return {ExitCode::BadInput, concat("row ", row.line, ' ', cause), hint};
  }

  std::vector<Row> rows_;
  char separator_;
  const TableOptions& options_;
  size_t width_ = 0;
  std::optional<Row> header_;
  std::vector<size_t> columns_;
  std::vector<std::string> remarks_;
};

}  // namespace

Table read_table(Cells cells, const TableOptions& options) { return Reader(std::move(cells), options).read(); }

}  // namespace mpsrun
