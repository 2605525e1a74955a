// Text that stays text in XML, HTML and Markdown, and tables in each.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace mpsrun {

// For HTML too, and for the values of attributes.
std::string xml_text(std::string_view text);

// On one line, so that it fits a table's cell.
std::string markdown_text(std::string_view text);

struct TextTable {
  std::vector<std::string> header;
  std::vector<std::vector<std::string>> rows{};
  std::string bar_header{};    // What the bars show.
  std::vector<double> bars{};  // For each row, from 0 to 1; or empty.
};

// Without the columns that are empty in every row.
TextTable without_empty_columns(TextTable table);

std::string markdown_table(const TextTable& table);
std::string html_table(const TextTable& table);

}  // namespace mpsrun
