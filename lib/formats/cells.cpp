#include "formats/cells.h"

#include <algorithm>

#include "base/error.h"
#include "base/text.h"

namespace mpsrun {
namespace {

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

class Splitter {
 public:
  Splitter(std::string_view text, char separator) : rest_(text), separator_(separator) {}

  bool done() const { return rest_.empty(); }

  Row next_row() {
    Row row{line_, {}};
    do {
      std::string cell = next_cell();
      if (separator_ != ' ' || !cell.empty()) row.cells.push_back(std::move(cell));
    } while (skip(separator_));
    skip('\r');
    skip('\n');
    ++line_;
    return row;
  }

 private:
  bool skip(char c) {
    if (!rest_.starts_with(c)) return false;
    rest_.remove_prefix(1);
    return true;
  }

  std::string_view take(size_t count) {
    const std::string_view taken = rest_.substr(0, count);
    rest_.remove_prefix(taken.size());
    return taken;
  }

  std::string next_cell() {
    while (skip(' ')) {
    }
    std::string cell;
    for (bool first = true; skip('"'); first = false) {
      if (!first) cell += '"';
      cell += take(rest_.find('"'));
      if (!skip('"')) throw Error(ExitCode::BadInput, concat("row ", line_, " opens a quote that nothing closes"));
    }
    line_ += std::ranges::count(cell, '\n');
    cell += take(rest_.find_first_of(std::string{separator_, '\r', '\n'}));
    return std::string(trim(cell));
  }

  std::string_view rest_;
  char separator_;
  size_t line_ = 1;
};

}  // namespace

Cells split_cells(std::string_view text) {
  require_text(text);
  text = without_byte_order_mark(text);
  Cells table{{}, separator_of(text)};
  for (Splitter splitter(text, table.separator); !splitter.done();) {
    Row row = splitter.next_row();
    if (!std::ranges::all_of(row.cells, &std::string::empty)) table.rows.push_back(std::move(row));
  }
  return table;
}

}  // namespace mpsrun
