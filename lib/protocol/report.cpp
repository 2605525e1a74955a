#include "protocol/report.h"

#include <algorithm>

namespace mpsrun {

void add_once(Findings& findings, Finding finding) {
  const auto is_same = [&](const Finding& other) {
    return other.message == finding.message && other.where == finding.where;
  };
  if (std::ranges::none_of(findings, is_same)) findings.push_back(std::move(finding));
}

void remove_repeats(Findings& findings) {
  for (Finding& finding : std::exchange(findings, {})) add_once(findings, std::move(finding));
}

}  // namespace mpsrun
