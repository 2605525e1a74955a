// Saves an answer for -o. The supervisor does that, since it has the text so far even after Ctrl-C.
#pragma once

#include "process/worker_link.h"

namespace mpsrun {

// "-", a .txt file, or subtitles.
bool is_text_output(const std::string& path);

// With the likeliest label of each row, if an output is ranked.
TaskAnswer answer_in(const Report& report);

// `sink` stands for standard output, and has got `streamed`. A failure goes into the report, unless that has one.
void save_answer(const Job& job, const AnswerSink& sink, const AnswerPiece& streamed, Report& report);

}  // namespace mpsrun
