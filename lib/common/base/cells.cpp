#include "base/cells.h"

#include <algorithm>

#include "base/error.h"
#include "base/text.h"

namespace mpsrun {

// A title may hold any punctuation, so the last row decides.
char separator_of(std::string_view text) {
  text = trim(text);
  const std::string_view last = text.substr(text.find_last_of("\r\n") + 1);
  std::string bare;
  bool quoted = false;
  for (const char c : last) {
    quoted = quoted != (c == '"');
    if (!quoted) bare += c;
  }
  for (const char separator : {'\t', ';', '|', ',', ' '}) {
    if (bare.find(separator) != std::string::npos) return separator;
  }
  // The last row may have lost its tabs to trimming, or be the only column.
  return contains(text, "\t") ? '\t' : ';';
}

Row RowSplitter::next_row() {
  const RowSplitter start = *this;
  Row row{line_, {}};
  do {
    std::optional<std::string> cell = next_cell();
    if (!cell) {
      *this = start;
      skip_line();
      throw Error(ExitCode::BadInput, concat("row ", row.line, " opens a quote that nothing closes"));
    }
    if (separator_ != ' ' || !cell->empty()) row.cells.push_back(std::move(*cell));
  } while (separator_ != '\n' && skip(separator_));
  skip_line();
  return row;
}

bool RowSplitter::skip(char c) {
  if (!rest_.starts_with(c)) return false;
  rest_.remove_prefix(1);
  return true;
}

void RowSplitter::skip_line() {
  take(rest_.find_first_of("\r\n"));
  skip('\r');
  skip('\n');
  ++line_;
}

std::string_view RowSplitter::take(size_t count) {
  const std::string_view taken = rest_.substr(0, count);
  rest_.remove_prefix(taken.size());
  return taken;
}

std::optional<std::string> RowSplitter::next_cell() {
  while (skip(' ')) {
  }
  std::string cell;
  for (bool first = true; skip('"'); first = false) {
    if (!first) cell += '"';
    cell += take(rest_.find('"'));
    if (!skip('"')) return std::nullopt;
  }
  cell = replace_all(replace_all(cell, "\r\n", "\n"), "\r", "\n");
  const auto line_breaks = std::ranges::count(cell, '\n');
  line_ += line_breaks;
  const std::string_view unquoted = take(rest_.find_first_of(std::string{separator_, '\r', '\n'}));
  if (trim(unquoted).empty()) return cell;
  // That was the opening quote of a later row.
  if (line_breaks > 0) return std::nullopt;
  return std::string(trim(cell.append(unquoted)));
}

Cells split_cells(std::string_view text) {
  require_text(text);
  text = without_byte_order_mark(text);
  Cells table{{}, separator_of(text)};
  for (RowSplitter splitter(text, table.separator); !splitter.done();) {
    Row row = splitter.next_row();
    for (std::string& cell : row.cells) cell = std::string(trim(cell));
    if (!std::ranges::all_of(row.cells, &std::string::empty)) table.rows.push_back(std::move(row));
  }
  return table;
}

}  // namespace mpsrun
