// An answer as the text of a file: plain, or as subtitles in SRT or WebVTT.
#pragma once

#include "protocol/answer.h"

namespace mpsrun {

// Both go by the end of the name. The first includes the second.
bool is_named_like_answer(const std::string& path);
bool is_named_like_subtitles(const std::string& path);

// For such a name. Throws BadInput if the answer is no words and no score, or has no cues for subtitles.
std::string encode_answer(const std::string& path, const TaskAnswer& answer);

// What a .json file holds of a generated answer. The first has no times, so that the same answer gives the same file.
std::string encode_answer_as_json(const TaskAnswer& answer);
std::string encode_generated(const TaskAnswer& answer, const Generation& generation);

}  // namespace mpsrun
