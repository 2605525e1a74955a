// A text on its way through a tokenizer, which knows where each of its bytes came from.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "base/unicode.h"
#include "data/text/pattern.h"

namespace mpsrun {

// Its steps align what they write as Hugging Face's `tokenizers` does. A `part` is a view into its text.
class AlignedText {
 public:
  AlignedText() = default;

  // Without origins, which only offsets need.
  explicit AlignedText(std::string text) : text_(std::move(text)) {}

  // Each byte comes from its own character.
  static AlignedText original(std::string text);

  const std::string& text() const { return text_; }

  // The index of the original's character that this byte stands for.
  uint32_t origin_of(size_t byte) const { return origins_.at(byte); }

  AlignedText copy_of(std::string_view part) const;
  void append(const AlignedText& from, std::string_view part);

  // All of `bytes` come from the character with which `part` starts.
  void append_for(std::string_view bytes, const AlignedText& from, std::string_view part);

  // Character for character. The last of `part` also stands for any further ones.
  void append_in_place_of(std::string_view bytes, const AlignedText& from, std::string_view part);

  // These throw BadInput.
  AlignedText after(std::string_view start) const;
  AlignedText replaced(const Pattern& pattern, std::string_view with) const;
  AlignedText in_form(NormalForm form) const;
  AlignedText in_lower_case() const;

 private:
  std::string text_;
  std::vector<uint32_t> origins_;
};

}  // namespace mpsrun
