// What a parameter gets of a text.
#pragma once

#include <cstdint>
#include <string>

namespace mpsrun {

enum class TextRole : uint8_t {
  Ids,
  Mask,          // 1 for a token, and 0 for padding.
  PaddingMask,   // 0 for a token, and 1 for padding.
  AdditiveMask,  // 0 for a token, and minus infinity for padding.
  Types,
  Lengths,
  Positions,
  PromptLength,  // The tokens that a pooling leaves out.
};

inline bool is_mask(TextRole role) {
  return role == TextRole::Mask || role == TextRole::PaddingMask || role == TextRole::AdditiveMask;
}

// The flags that settle what mpsrun cannot tell of this parameter.
inline std::string role_hint(const std::string& parameter) {
  return "--text-input " + parameter +
         "=ROLE says so: ids, mask (1 for a token), padding-mask (1 for padding), additive-mask, types, lengths or "
         "positions[:FIRST].\n-i " +
         parameter + "=VALUE gives it a value instead.";
}

}  // namespace mpsrun
