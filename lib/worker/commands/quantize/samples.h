// What the cost of --quantize is measured on when the user gives nothing.
#pragma once

#include "base/whole_file.h"
#include "protocol/item.h"

namespace mpsrun {

// A few paragraphs, for a language model.
Item sample_prose();

std::vector<Item> sample_sentences();

// Each of a few questions with each of their answers, for a reranker.
std::vector<Item> sample_pairs();

// Two sentences of English, in a synthetic voice.
Item sample_recording(const TemporaryFolder& folder);

}  // namespace mpsrun
