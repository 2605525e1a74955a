#include "report/cases.h"

#include <algorithm>
#include <iomanip>
#include <set>

#include "base/escaping.h"
#include "base/text.h"
#include "base/wording.h"
#include "report/markup.h"
#include "report/terminal.h"

namespace mpsrun {
namespace {

int64_t count(const std::vector<Report>& items, CaseStatus status) {
  return std::ranges::count(items, status, &Report::status);
}

std::string word_for(const Report& item) {
  if (item.status == CaseStatus::Passed) return "PASS";
  return item.status == CaseStatus::Skipped ? "SKIP" : "FAIL";
}

std::string cause_of(const Report& item) {
  if (item.status == CaseStatus::Skipped) return item.skip_reason;
  if (!item.error) return item.saved.empty() ? "" : "recorded " + item.saved;
  const std::string code = concat("exit ", static_cast<int>(item.exit_code));
  if (item.status == CaseStatus::Passed) return code + ", as expected";
  return concat(code, ": ", item.error->message, item.error->where.empty() ? "" : ", at " + item.error->where);
}

std::string seconds_text(double seconds) { return concat(std::fixed, std::setprecision(3), seconds); }

// A property ends at a colon or a comma too.
std::string github_text(const std::string& text, bool property) {
  std::string escaped;
  for (const char c : printable(text)) {
    const bool special = c == '%' || (property && (c == ':' || c == ','));
    escaped += special ? concat('%', std::hex, std::uppercase, int{c}) : std::string(1, c);
  }
  return escaped;
}

}  // namespace

std::string case_text(const Report& item, bool colour) {
  Page page(colour);
  const bool failed = item.status == CaseStatus::Failed;
  const Style unless_failed = item.status == CaseStatus::Passed ? Style::Good : Style::Caution;
  const std::string cause = cause_of(item);
  page.line({{word_for(item), failed ? Style::Bad : unless_failed},
             {"  " + item.name, Style::Bold},
             {"  " + format_time(item.seconds.value_or(0) * 1000), Style::Dim},
             {cause.empty() ? "" : "  " + cause}});
  for (const std::string& line : split_lines(failed && item.error ? item.error->hint : ""))
    page.line({{"      | " + line, Style::Dim}});
  return page.text();
}

std::string tally(const std::vector<Report>& items) {
  std::set<std::string> devices;
  for (const Report& item : items) {
    if (item.device) devices.insert(concat(device_label(item), " (", item.device->name, ')'));
  }
  return concat(count(items, CaseStatus::Passed), " passed, ", count(items, CaseStatus::Failed), " failed, ",
                count(items, CaseStatus::Skipped), " skipped",
                devices.empty() ? "" : ", on " + join({devices.begin(), devices.end()}, " and "));
}

std::vector<std::string> caveats(const std::vector<Report>& items) {
  std::set<std::string> lines;
  for (const Report& item : items) {
    for (const Finding& finding : item.findings) {
      if (finding.kind == FindingKind::EmulatorUsed || finding.kind == FindingKind::NothingRecorded)
        lines.insert(finding.message);
    }
  }
  return {lines.begin(), lines.end()};
}

std::string cases_junit(const std::vector<Report>& items, const std::string& suite) {
  std::string cases;
  double seconds = 0;
  for (const Report& item : items) {
    seconds += item.seconds.value_or(0);
    cases += concat(R"(    <testcase classname=")", xml_text(suite), R"(" name=")", xml_text(item.name), R"(" time=")",
                    seconds_text(item.seconds.value_or(0)), R"(">)");
    if (item.status == CaseStatus::Skipped)
      cases += concat(R"(<skipped message=")", xml_text(cause_of(item)), R"("/>)");
    if (item.status == CaseStatus::Failed) {
      const Problem problem = item.error.value_or(Problem());
      cases += concat(R"(<failure type="exit )", static_cast<int>(item.exit_code), R"(" message=")",
                      xml_text(problem.message), R"(">)", xml_text(cause_of(item) + '\n' + problem.hint), "</failure>");
    }
    cases += "</testcase>\n";
  }
  return concat(R"(<?xml version="1.0" encoding="UTF-8"?>)", "\n<testsuites>\n", R"(  <testsuite name=")",
                xml_text(suite), R"(" tests=")", items.size(), R"(" failures=")", count(items, CaseStatus::Failed),
                R"(" errors="0" skipped=")", count(items, CaseStatus::Skipped), R"(" time=")", seconds_text(seconds),
                "\">\n", cases, "    <system-out>", xml_text(tally(items) + '\n' + join(caveats(items), "\n")),
                "</system-out>\n  </testsuite>\n</testsuites>\n");
}

std::string cases_markdown(const std::vector<Report>& items, const std::string& suite) {
  TextTable table{{"result", "case", "device", "median", "speed-up", "detail"}};
  for (const Report& item : items) {
    const Timings timings = item.timings.value_or(Timings());
    table.rows.push_back({word_for(item), item.name, item.device ? device_label(item) : "",
                          timings.device ? format_time(timings.device->median_ms) : "",
                          timings.speedup ? format_number(*timings.speedup) + 'x' : "", cause_of(item)});
  }
  std::string text = concat("## mpsrun test ", markdown_text(suite), "\n\n", markdown_text(tally(items)), "\n\n");
  for (const std::string& line : caveats(items)) text += concat("**Warning:** ", markdown_text(line), "\n\n");
  return text + markdown_table(without_empty_columns(table));
}

std::string github_annotations(const std::vector<Report>& items, const std::string& file) {
  std::string text;
  for (const Report& item : items) {
    if (item.status == CaseStatus::Passed) continue;
    text += concat(item.status == CaseStatus::Failed ? "::error" : "::notice", " file=", github_text(file, true),
                   ",title=", github_text(concat(word_for(item), ' ', item.name), true),
                   "::", github_text(cause_of(item), false), '\n');
  }
  for (const std::string& line : caveats(items))
    text += concat("::warning title=mpsrun::", github_text(line, false), '\n');
  return text;
}

}  // namespace mpsrun
