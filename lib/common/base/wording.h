// Numbers, shapes and lists as messages show them.
#pragma once

#include "base/text.h"

namespace mpsrun {

// "a, b, c and 4 more"
std::string list_some(const std::vector<std::string>& names, size_t most = 3);

// "1 tensor", "2 tensors"
std::string count_of(size_t count, std::string_view noun);

// "1x3x224x224", or "scalar" for no dimensions.
std::string format_shape(const std::vector<int64_t>& shape);

std::string format_number(double value, int significant_digits = 3);

// "1.5 ms" or "2 s"
std::string format_time(double milliseconds);

// "1:05" or "1:01:05"
std::string format_duration(double seconds);

// "12 bytes" or "1.5 MB"
std::string format_bytes(int64_t bytes);

// The start of a text that may be of any length.
std::string excerpt(std::string_view text, size_t most = 100);

// "Did you mean 'x'?" if a choice is close to the word, and otherwise a list of them.
std::string suggest(std::string_view word, const std::vector<std::string>& choices);

}  // namespace mpsrun
