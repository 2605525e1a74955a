// Text for a terminal: styles, columns, and a model's own text made harmless.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace mpsrun {

enum class Style : uint8_t { Plain, Bold, Dim, Good, Caution, Bad };

class Page {
 public:
  struct Cell {
    std::string text;
    Style style = Style::Plain;
  };
  using Row = std::vector<Cell>;

  explicit Page(bool colour) : colour_(colour) {}

  void line(const Row& cells);

  // Rows in aligned columns, with the title in the margin of the first. No rows, no section.
  void section(const Cell& title, const std::vector<Row>& rows);

  const std::string& text() const { return text_; }

 private:
  std::string styled(const Cell& cell) const;

  bool colour_;
  std::string text_;
};

using Rows = std::vector<Page::Row>;

}  // namespace mpsrun
