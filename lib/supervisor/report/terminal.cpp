#include "report/terminal.h"

#include <algorithm>
#include <array>
#include <utility>

#include "base/escaping.h"
#include "base/text.h"

namespace mpsrun {
namespace {

constexpr size_t margin_width = 10;
constexpr size_t column_gap = 2;

size_t width_of(const std::string& text) {
  const auto starts_character = [](unsigned char c) { return (c & 0xC0U) != 0x80U; };
  return static_cast<size_t>(std::ranges::count_if(printable(text), starts_character));
}

}  // namespace

std::string Page::styled(const Cell& cell) const {
  static constexpr std::array codes{"", "1", "2", "32", "33", "1;31"};
  if (!colour_ || cell.style == Style::Plain) return printable(cell.text);
  return concat("\x1b[", codes.at(static_cast<size_t>(cell.style)), 'm', printable(cell.text), "\x1b[0m");
}

void Page::line(const Row& cells) {
  std::string shown;
  for (const Cell& cell : cells) shown += styled(cell);
  text_ += without_ci_commands(std::move(shown)) + '\n';
}

void Page::section(const Cell& title, const std::vector<Row>& rows) {
  // A row's last cell may be long without widening its column.
  std::vector<size_t> widths;
  for (const Row& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (size_t i = 0; i + 1 < row.size(); ++i) widths[i] = std::max(widths[i], width_of(row[i].text));
  }
  for (const Row& row : rows) {
    const Cell margin = &row == rows.data() ? title : Cell{};
    Row padded{margin};
    size_t gap = margin_width - width_of(margin.text);
    for (size_t i = 0; i < row.size(); ++i) {
      if (!row[i].text.empty()) {
        padded.push_back({std::string(std::exchange(gap, 0), ' ')});
        padded.push_back(row[i]);
      }
      if (i + 1 < row.size() && widths[i] > 0) gap += widths[i] - width_of(row[i].text) + column_gap;
    }
    line(padded);
  }
}

}  // namespace mpsrun
