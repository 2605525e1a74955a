// Characters, through utf8proc.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace mpsrun {

// These throw BadInput for bytes that are not UTF-8.
std::u32string characters_of(std::string_view text);
std::vector<std::string_view> split_characters(std::string_view text);

// At the ends of what a reader takes for one character, such as a letter with its accents.
std::vector<std::string_view> split_graphemes(std::string_view text);

enum class NormalForm : uint8_t { Nfc, Nfd, Nfkc, Nfkd, NfkcWithoutCase };
std::string in_normal_form(std::string_view text, NormalForm form);

// Character by character, as Hugging Face's tokenizers do it.
std::string in_lower_case(std::string_view text);

std::string utf8_of(char32_t character);

}  // namespace mpsrun
