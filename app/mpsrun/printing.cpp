#include "printing.h"

#include <unistd.h>

#include <iostream>

#include "protocol/whole_file.h"
#include "report/summary.h"

namespace mpsrun {

bool has_colour(int descriptor) {
  // The cause of a failed write must still be in errno at the end.
  const int cause = errno;
  const bool terminal = isatty(descriptor) != 0;
  errno = cause;
  return terminal && std::getenv("NO_COLOR") == nullptr;
}

void print_text(const Report& report, const Presentation& presentation) {
  const auto options_for = [&](int descriptor) { return SummaryOptions{has_colour(descriptor), presentation.verbose}; };
  // A batch without --results has standard output for its lines.
  const bool aside = report.batch && report.batch->results.empty();
  if (!presentation.json && !presentation.quiet)
    (aside ? std::cerr : std::cout) << render_summary(report, options_for(aside ? STDERR_FILENO : STDOUT_FILENO))
                                    << std::flush;
  std::cerr << render_error(report, options_for(STDERR_FILENO));
}

void save_renderings(Report& report, const std::vector<std::pair<std::string, std::string>>& files) {
  for (const auto& [path, text] : files) {
    try {
      if (!path.empty()) write_whole_file(path, text);
    } catch (const Error& error) {
      if (!report.error) report.fail(error);
    }
  }
}

}  // namespace mpsrun
