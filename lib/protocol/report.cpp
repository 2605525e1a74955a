#include "protocol/report.h"

#include <algorithm>

#include "base/text.h"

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

bool names_output(const std::string& given, const std::string& output) {
  return output == given || output == "output." + given;
}

std::string describe_case(const BenchCase& result) {
  return concat(result.device, " in ", result.dtype, " at batch size ", result.batch_size);
}

}  // namespace mpsrun
