#include "batch/table_header.h"

#include <map>
#include <span>

#include "base/error.h"
#include "base/text.h"
#include "base/wording.h"

namespace mpsrun {
namespace {

constexpr size_t most_rows_above_header = 20;
constexpr size_t rows_sampled = 20;

// A row that names the column, and how the rows around it suit a header.
struct HeaderCandidate {
  NamedHeader header;
  size_t width = 0;             // Without the empty cells at its end, with which a spreadsheet fills up a title.
  size_t previous_line = 0;     // Of the last row above it that is not blank.
  bool is_set_apart = false;    // A blank row stands above it, and none below.
  bool fits_next_row = false;   // That one has its width.
  bool fits_most_rows = false;  // Nearly all rows below have its cells.
};

size_t filled_width(const Row& row) {
  size_t width = row.cells.size();
  while (width > 0 && trim(row.cells[width - 1]).empty()) --width;
  return width;
}

std::vector<Row> first_rows(std::string_view text, char separator) {
  std::vector<Row> rows;
  for (RowSplitter splitter(text, separator);
       !splitter.done() && rows.size() < most_rows_above_header + rows_sampled;) {
    const size_t line = splitter.line();
    try {
      rows.push_back(splitter.next_row());
    } catch (const Error&) {
      rows.push_back({line, {}});
    }
  }
  return rows;
}

HeaderCandidate candidate_at(const std::vector<Row>& rows, size_t index, char separator) {
  const Row& row = rows[index];
  HeaderCandidate candidate{{row, separator}, filled_width(row)};
  for (const Row& above : std::span(rows).first(index)) {
    if (!is_blank_row(above)) candidate.previous_line = above.line;
  }
  const std::span below = std::span(rows).subspan(index + 1);
  candidate.is_set_apart = index > 0 && is_blank_row(rows[index - 1]) && !below.empty() && !is_blank_row(below.front());
  candidate.fits_next_row = !below.empty() && filled_width(below.front()) == candidate.width;
  const auto filled = std::ssize(below) - std::ranges::count_if(below, is_blank_row);
  const auto fitting = std::ranges::count_if(
      below, [&](const Row& other) { return !is_blank_row(other) && other.cells.size() == row.cells.size(); });
  candidate.fits_most_rows = fitting > 0 && 5 * fitting >= 4 * filled;
  return candidate;
}

// Whether `upper` is a title above the header `lower`, and not the header above a row that happens to have the name.
bool is_title_of(const HeaderCandidate& upper, const HeaderCandidate& lower) {
  const bool is_next = lower.previous_line == upper.header.row.line;
  if (lower.width <= upper.width) return is_next && lower.is_set_apart && lower.fits_most_rows;
  const bool heads_rows = upper.width > 1 && upper.fits_next_row;
  if (!heads_rows && (lower.fits_most_rows || (is_next && lower.is_set_apart))) return true;
  if (!lower.is_set_apart && !lower.fits_most_rows) return false;
  throw Error(ExitCode::BadInput,
              concat("its header may be line ", upper.header.row.line, " or line ", lower.header.row.line,
                     ", since both have the column's name"),
              "Delete the lines above the header, and keep one table in a file.");
}

}  // namespace

bool names_column(const std::string& cell, const std::string& column) {
  return trim(cell).size() == trim(column).size() && lowercase(trim(cell)) == lowercase(trim(column));
}

bool is_blank_row(const Row& row) { return filled_width(row) == 0; }

// Text holds any punctuation, so the header decides the separator: it is the one that finds the column among the most.
NamedHeader header_naming(const std::string& column, std::string_view start) {
  std::map<size_t, HeaderCandidate> by_line;
  std::vector<std::string> widest;
  for (const char separator : {'\n', '\t', ';', ',', '|'}) {
    const std::vector<Row> rows = first_rows(start, separator);
    if (!rows.empty() && rows.front().cells.size() > widest.size()) widest = rows.front().cells;
    for (size_t i = 0; i < std::min(rows.size(), most_rows_above_header); ++i) {
      if (std::ranges::none_of(rows[i].cells, [&](const std::string& cell) { return names_column(cell, column); }))
        continue;
      HeaderCandidate& best = by_line[rows[i].line];
      if (rows[i].cells.size() > best.header.row.cells.size()) best = candidate_at(rows, i, separator);
    }
  }
  if (by_line.empty())
    throw Error(
        ExitCode::BadInput, concat("it has no column '", column, '\''),
        parse_integer(column) ? "With a column's number, say --header yes or --header no." : suggest(column, widest));
  HeaderCandidate chosen = by_line.extract(by_line.begin()).mapped();
  for (const auto& [line, lower] : by_line) {
    if (is_title_of(chosen, lower)) chosen = lower;
  }
  return chosen.header;
}

}  // namespace mpsrun
