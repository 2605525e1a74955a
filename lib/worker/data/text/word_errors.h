// How far two transcripts are apart.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace mpsrun {

// Without case or punctuation. In scripts without spaces, each character counts as a word.
std::vector<std::string> words_in(std::string_view text);

// The fewest words to change, leave out or add.
int64_t edit_distance(const std::vector<std::string>& first, const std::vector<std::string>& second);

}  // namespace mpsrun
