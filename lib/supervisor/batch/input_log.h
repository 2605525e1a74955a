// The file beside a batch's results that says what each answered item was, so that --resume notices an edit.
//
// An entry has the fingerprints of an id, of its input and of its line; format 1 lacks the last. It is written before
// the line, and found again by the id and the line, so results may be cut short, sorted, or have lines deleted.
#pragma once

#include "batch/earlier_lines.h"

namespace mpsrun {

std::string hash_of_line(std::string_view line);

// With its newline.
std::string log_entry(const std::string& id, const std::string& input, const std::string& line_hash);

// Gives each line the input that the log has for it. Results from before there was a log have none.
void recall_inputs(const std::string& log, std::vector<EarlierLine>& lines);

}  // namespace mpsrun
