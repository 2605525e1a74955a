// A text that is read piece by piece, so that a long one is never held whole.
#pragma once

#include <functional>
#include <string>
#include <vector>

namespace mpsrun {

// Each call gives some more bytes, and none at the end. A copy goes on from where it was made. Throws BadInput.
using TextParts = std::function<std::string()>;

std::string whole_text(const TextParts& parts);

// The texts must outlive them.
std::vector<TextParts> parts_of(const std::vector<std::string>& texts);

// What a model's library does to a text or a pair before its tokenizer gets it.
struct TextFraming {
  std::string prompt{};  // It goes before each text, or before the first of a pair.
  bool drops_empty_second = false;

  std::vector<TextParts> apply(std::vector<TextParts> texts) const;
};

// The file's bytes as they are.
TextParts parts_of_file(const std::string& path);

bool is_named_like_prose(const std::string& path);

// With one kind of line end, and without a byte-order mark and the last line ends. Throws BadInput at once for a file
// that is empty or over the limit.
TextParts prose_in_file(const std::string& path);

}  // namespace mpsrun
