#include "report/markup.h"

#include <algorithm>
#include <map>
#include <regex>

#include "base/escaping.h"
#include "base/text.h"
#include "base/wording.h"

namespace mpsrun {

std::string xml_text(std::string_view text) {
  static const std::map<char, const char*> entities{
      {'&', "&amp;"}, {'<', "&lt;"}, {'>', "&gt;"}, {'"', "&quot;"}, {'\'', "&#39;"}};
  static const std::regex non_characters("\xEF\xBF[\xBE\xBF]");
  std::vector<std::string> lines;
  for (const std::string& line : split(text, '\n')) {
    std::string& escaped = lines.emplace_back();
    // XML has no U+FFFE or U+FFFF.
    for (const char c : std::regex_replace(printable(line), non_characters, "\uFFFD"))
      escaped += entities.contains(c) ? entities.at(c) : std::string(1, c);
  }
  return join(lines, "&#10;");
}

std::string markdown_text(std::string_view text) {
  std::string escaped;
  for (const char c : printable(join(split(text, '\n'), " "))) {
    if (contains("\\`*_[]<>|#~$&!@", std::string_view(&c, 1))) escaped += '\\';
    escaped += c;
  }
  return escaped;
}

TextTable without_empty_columns(TextTable table) {
  for (auto column = std::ssize(table.header); column-- > 0;) {
    if (!std::ranges::all_of(table.rows, [&](const auto& row) { return row[column].empty(); })) continue;
    table.header.erase(table.header.begin() + column);
    for (auto& row : table.rows) row.erase(row.begin() + column);
  }
  return table;
}

std::string markdown_table(const TextTable& table) {
  const auto line = [](std::vector<std::string> cells) {
    std::ranges::transform(cells, cells.begin(), markdown_text);
    return concat("| ", join(cells, " | "), " |\n");
  };
  std::string text = line(table.header) + line(std::vector<std::string>(table.header.size(), "---"));
  for (const auto& row : table.rows) text += line(row);
  return text;
}

std::string html_table(const TextTable& table) {
  std::string text = "<table><tr>";
  for (const std::string& cell : table.header) text += concat("<th>", xml_text(cell), "</th>");
  if (!table.bars.empty()) text += concat(R"(<th class="bar">)", xml_text(table.bar_header), "</th>");
  for (size_t i = 0; i < table.rows.size(); ++i) {
    text += "</tr>\n<tr>";
    for (const std::string& cell : table.rows[i]) text += concat("<td>", xml_text(cell), "</td>");
    if (!table.bars.empty())
      text += concat(R"(<td class="bar"><div style="width:)", format_number(table.bars[i] * 100), R"(%"></div></td>)");
  }
  return text + "</tr></table>\n";
}

}  // namespace mpsrun
