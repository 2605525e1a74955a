#include "data/text/aligned_text.h"

#include "base/limits.h"

namespace mpsrun {

AlignedText AlignedText::original(std::string text) {
  AlignedText aligned(std::move(text));
  uint32_t index = 0;
  for (const std::string_view character : split_characters(aligned.text_))
    aligned.origins_.insert(aligned.origins_.end(), character.size(), index++);
  return aligned;
}

AlignedText AlignedText::copy_of(std::string_view part) const {
  AlignedText copy;
  copy.append(*this, part);
  return copy;
}

void AlignedText::append(const AlignedText& from, std::string_view part) {
  text_ += part;
  if (from.origins_.empty()) return;
  const auto first = from.origins_.begin() + (part.data() - from.text_.data());
  origins_.insert(origins_.end(), first, first + std::ssize(part));
}

void AlignedText::append_for(std::string_view bytes, const AlignedText& from, std::string_view part) {
  text_ += bytes;
  if (!from.origins_.empty()) origins_.resize(text_.size(), from.origin_of(part.data() - from.text_.data()));
}

void AlignedText::append_in_place_of(std::string_view bytes, const AlignedText& from, std::string_view part) {
  if (from.origins_.empty()) {
    text_ += bytes;
    return;
  }
  const std::vector<std::string_view> old = split_characters(part);
  size_t index = 0;
  for (const std::string_view character : split_characters(bytes))
    append_for(character, from, old[std::min(index++, old.size() - 1)]);
}

AlignedText AlignedText::after(std::string_view start) const {
  AlignedText longer;
  longer.append_for(start, *this, text_);
  longer.append(*this, text_);
  return longer;
}

// A replacement comes from the last character of its match.
AlignedText AlignedText::replaced(const Pattern& pattern, std::string_view with) const {
  AlignedText result;
  for (const Stretch& stretch : pattern.cut(text_)) {
    if (stretch.is_match) {
      result.append_for(with, *this, stretch.text.substr(stretch.text.size() - 1));
    } else {
      result.append(*this, stretch.text);
    }
    require_within(Limit::LineBytes, result.text_.size());
  }
  return result;
}

// Both texts decompose into equally many characters. A composed one comes from the first of its parts.
AlignedText AlignedText::in_form(NormalForm form) const {
  AlignedText result(in_normal_form(text_, form));
  if (origins_.empty()) return result;
  const NormalForm apart = form == NormalForm::Nfc || form == NormalForm::Nfd ? NormalForm::Nfd : NormalForm::Nfkd;
  const auto count_of_parts = [&](std::string_view character) {
    return character.size() == 1 ? 1 : characters_of(in_normal_form(character, apart)).size();
  };
  std::vector<uint32_t> origins_of_parts;
  for (const std::string_view character : split_characters(text_))
    origins_of_parts.insert(origins_of_parts.end(), count_of_parts(character),
                            origin_of(character.data() - text_.data()));
  size_t next = 0;
  for (const std::string_view character : split_characters(result.text_)) {
    result.origins_.insert(result.origins_.end(), character.size(), origins_of_parts.at(next));
    next += count_of_parts(character);
  }
  return result;
}

AlignedText AlignedText::in_lower_case() const {
  if (origins_.empty()) return AlignedText(mpsrun::in_lower_case(text_));
  AlignedText lower;
  for (const std::string_view character : split_characters(text_))
    lower.append_for(mpsrun::in_lower_case(character), *this, character);
  return lower;
}

}  // namespace mpsrun
