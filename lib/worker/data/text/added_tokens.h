// Tokens such as [MASK], which are found in a text before it is split into words.
#pragma once

#include <array>

#include "data/text/components.h"

namespace mpsrun {

struct AddedToken {
  std::string content;
  int64_t id = 0;
  bool is_whole_word = false;
  bool takes_spaces_before = false;
  bool takes_spaces_after = false;
};

struct TextOrToken {
  std::string_view text;  // A token's includes the spaces that it takes.
  const AddedToken* token = nullptr;
};

// Whether the token may stand at this byte of a text. If not, it is read as text there.
using TokenPermit = std::function<bool(const AddedToken& token, size_t start)>;

class AddedTokens {
 public:
  void add(AddedToken token);

  // Takes the leftmost token, and of those the longest, again and again. No part is empty.
  std::vector<TextOrToken> cut(std::string_view text, const TokenPermit& may_stand = nullptr) const;

 private:
  const AddedToken* longest_at(std::string_view text, size_t start, const TokenPermit& may_stand) const;

  std::array<std::vector<AddedToken>, 256> by_first_byte_;
};

}  // namespace mpsrun
