// Where a report goes.
#pragma once

#include <utility>

#include "options.h"

namespace mpsrun {

// To standard output, at once.
void print(std::string_view text);

// The errno of the first print that failed, or 0. A reader that left early, as `head` does, is no failure.
int print_failure();

bool has_colour(int descriptor);

// The summary to standard output unless --json or -q is given, and the error to standard error.
void print_text(const Report& report, const Presentation& presentation);

// Writes each text whose path is not empty. A failure goes into the report, unless that has one.
void save_renderings(Report& report, const std::vector<std::pair<std::string, std::string>>& files);

}  // namespace mpsrun
