// Texts on their way to the tokenizer: those of flags, of files and of a batch's items.
#pragma once

#include "tasks/arguments/arguments.h"

namespace mpsrun {

// These throw BadInput.

// One text, or a pair, into the parameters that `given` and `shared` leave open.
void bind_texts(const InputContext& context, const std::vector<TextParts>& texts, const Given& shared, Given& given,
                ValueReader& reader);

// The flags -i and --text of one call. For a model with a tokenizer, a .txt file in the place of the ids is its text.
Given bind_flags(const c10::FunctionSchema& schema, const InputContext& context, ValueReader& reader);

// Whether a file that is not given by a parameter's name is a text for the tokenizer. Digits may be a text as well as
// its ids, so other files of text are refused for such a model.
bool is_text_file(const c10::FunctionSchema& schema, const InputContext& context, const std::string& path);

}  // namespace mpsrun
