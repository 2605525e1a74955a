#include "printing.h"

#include <unistd.h>

#include <cstdio>
#include <iostream>

#include "base/whole_file.h"
#include "report/summary.h"

namespace mpsrun {

namespace {

int first_failure = 0;

}  // namespace

void print(std::string_view text) {
  if (first_failure != 0) return;
  if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size() || std::fflush(stdout) != 0)
    first_failure = errno;
}

int print_failure() { return first_failure == EPIPE ? 0 : first_failure; }

bool has_colour(int descriptor) { return isatty(descriptor) != 0 && std::getenv("NO_COLOR") == nullptr; }

void print_text(const Report& report, const Presentation& presentation) {
  const auto options_for = [&](int descriptor) { return SummaryOptions{has_colour(descriptor), presentation.verbose}; };
  if (presentation.shows_text()) {
    // A batch without --results has standard output for its lines.
    if (report.batch && !report.compare && report.batch->results.empty()) {
      std::cerr << render_summary(report, options_for(STDERR_FILENO));
    } else {
      print(render_summary(report, options_for(STDOUT_FILENO)));
    }
  }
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
