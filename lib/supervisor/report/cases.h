// The cases of `test`, for the terminal and for CI.
#pragma once

#include "protocol/report.h"

namespace mpsrun {

// A line, and for a failure its cause.
std::string case_text(const Report& item, bool colour);

// "3 passed, 1 failed, 0 skipped, on mps (Apple M2)"
std::string tally(const std::vector<Report>& items);

// What the reader of a passing run must know too, each once.
std::vector<std::string> caveats(const std::vector<Report>& items);

std::string cases_junit(const std::vector<Report>& items, const std::string& suite);
std::string cases_markdown(const std::vector<Report>& items, const std::string& suite);

// The workflow commands that make GitHub Actions show failures and caveats on `file`.
std::string github_annotations(const std::vector<Report>& items, const std::string& file);

}  // namespace mpsrun
