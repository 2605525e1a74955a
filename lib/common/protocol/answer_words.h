// An answer in plain words, and how it differs from an earlier one.
#pragma once

#include "protocol/report.h"

namespace mpsrun {

// The likeliest label of each row, or its index if it has none.
std::vector<std::string> top_labels_of(const std::vector<RankedClass>& ranked);

// Its text or its labels, or one line for each entity, object or region. Nothing for an answer that is no words.
std::optional<std::vector<std::string>> answer_lines(const TaskAnswer& answer);

// An accent may be typed as part of its letter or after it.
bool are_same_words(std::string_view one, std::string_view other);

// "was cat, is espresso"
std::string describe_change(std::string_view was, std::string_view is);

// Nothing if their words agree, or the earlier has none. Scores and boxes are left to the outputs' tolerance.
std::optional<std::string> change_of_answer(const TaskAnswer& earlier, const TaskAnswer& answer);

}  // namespace mpsrun
