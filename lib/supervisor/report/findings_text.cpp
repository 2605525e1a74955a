#include "report/findings_text.h"

#include <algorithm>
#include <map>

#include "base/text.h"
#include "base/wording.h"

namespace mpsrun {
namespace {

constexpr size_t most_rows_of_a_kind = 4;

// Nothing is left for the user to do about these, and a library's model has dozens.
bool is_device_repair(const Finding& finding) {
  return finding.kind == FindingKind::BakedDevice || finding.kind == FindingKind::DefaultDevice;
}

bool is_fallback(const Finding& finding) {
  return finding.kind == FindingKind::CpuFallback || finding.kind == FindingKind::UnsupportedOperator;
}

bool share_a_row(const Finding& a, const Finding& b) {
  return (is_device_repair(a) && is_device_repair(b)) || (a.kind == b.kind && a.message == b.message);
}

std::vector<Findings> group_into_rows(const Findings& findings, Severity severity, bool complete) {
  std::vector<Findings> groups;
  for (const Finding& finding : findings) {
    if (finding.severity != severity) continue;
    const auto group = std::ranges::find_if(
        groups, [&](const Findings& other) { return !complete && share_a_row(other.front(), finding); });
    (group == groups.end() ? groups.emplace_back() : *group).push_back(finding);
  }
  return groups;
}

// Each once, and without the empty one.
std::vector<std::string> distinct(const Findings& group, std::string Finding::* field) {
  std::vector<std::string> texts;
  for (const Finding& finding : group) {
    if (!(finding.*field).empty() && std::ranges::count(texts, finding.*field) == 0) texts.push_back(finding.*field);
  }
  return texts;
}

std::string describe_share(const Findings& group, std::optional<double> Finding::* share, const char* whole) {
  if (!(group.front().*share)) return {};
  double total = 0;
  for (const Finding& finding : group) total += (finding.*share).value_or(0);
  return concat(" (", format_number(total * 100, 2), "% of ", whole, ')');
}

std::string describe(const Findings& group) {
  if (is_device_repair(group.front()) && group.size() > 1)
    return concat(group.size(),
                  " places made their tensors on the CPU, and now follow the model's device (-v lists them)");
  const std::vector<std::string> lines = distinct(group, &Finding::where);
  return concat(lines.empty() ? "" : list_some(lines) + ": ", group.front().message,
                describe_share(group, &Finding::time_share, "the time"),
                describe_share(group, &Finding::cpu_time_share, "a CPU run"));
}

}  // namespace

Rows finding_rows(const Findings& findings, Severity severity, bool complete) {
  Rows rows;
  std::map<FindingKind, size_t> rows_of_kind;
  std::vector<std::string> last_hints;
  size_t hidden = 0;
  for (const Findings& group : group_into_rows(findings, severity, complete)) {
    if (++rows_of_kind[group.front().kind] > most_rows_of_a_kind && !complete && !is_fallback(group.front())) {
      hidden += group.size();
      continue;
    }
    rows.push_back({{describe(group)}});
    const std::vector<std::string> hints = distinct(group, &Finding::hint);
    if (hints.empty() || hints == std::exchange(last_hints, hints)) continue;
    for (const std::string& line : split(join(hints, "\n"), '\n')) rows.push_back({{"  " + line, Style::Dim}});
  }
  if (hidden > 0) rows.push_back({{concat("and ", hidden, " more like these (-v lists them)"), Style::Dim}});
  return rows;
}

}  // namespace mpsrun
