// The calls of the tasks that need several for one text.
#pragma once

#include "data/inputs/text_input.h"

namespace mpsrun {

// These throw BadInput.

TextWindows windows_for_entities(const TextBinder& binder, const std::vector<TextParts>& texts);

// `asked` is the length of --max-tokens.
TextWindows windows_for_question(const TextBinder& binder, const std::vector<TextParts>& texts,
                                 std::optional<int64_t> asked);

// The text with a hypothesis for each class. Only the text is cut.
std::vector<Tokens> pairs_for_classes(const TextBinder& binder, const std::vector<TextParts>& texts,
                                      const TextOptions& options);

// The sentence for each class. `usual` is the template unless a flag gives one.
std::vector<std::string> sentences_for_classes(const TextOptions& options, const std::string& usual);

}  // namespace mpsrun
