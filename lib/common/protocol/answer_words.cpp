#include "protocol/answer_words.h"

#include <algorithm>

#include "base/text.h"
#include "base/unicode.h"
#include "base/wording.h"

namespace mpsrun {
namespace {

constexpr size_t most_shown = 300;

// So that a tab or a line break in the user's text starts no column and no row.
std::string on_one_line(std::string text) {
  std::ranges::replace_if(text, [](unsigned char byte) { return byte < ' '; }, ' ');
  return text;
}

// From shortly before the first byte that differs.
size_t start_of_difference(std::string_view was, std::string_view is) {
  const auto same = static_cast<size_t>(std::ranges::mismatch(was, is).in1 - was.begin());
  const size_t space = same < most_shown / 2 ? std::string_view::npos : was.rfind(' ', same - most_shown / 6);
  return space == std::string_view::npos ? 0 : space;
}

std::vector<std::string> offsets_in(const TaskAnswer& answer) {
  const auto shown = [](std::optional<int64_t> offset) { return offset ? concat(*offset) : "?"; };
  if (answer.start || answer.end) return {concat(shown(answer.start), " to ", shown(answer.end))};
  return texts_of(answer.entities.value_or(std::vector<Entity>()),
                  [](const Entity& entity) { return concat(entity.start, " to ", entity.end); });
}

}  // namespace

std::vector<std::string> top_labels_of(const std::vector<RankedClass>& ranked) {
  std::vector<std::string> labels;
  std::optional<int64_t> row;
  for (const RankedClass& entry : ranked) {
    if (labels.empty() || entry.row != row) labels.push_back(entry.label.empty() ? concat(entry.index) : entry.label);
    row = entry.row;
  }
  return labels;
}

std::optional<std::vector<std::string>> answer_lines(const TaskAnswer& answer) {
  if (answer.text) return std::vector{*answer.text};
  if (answer.detections) return texts_of(*answer.detections, &Detection::label);
  if (answer.segments) return texts_of(*answer.segments, &Segment::label);
  if (!answer.entities) return answer.labels;
  return texts_of(*answer.entities,
                  [](const Entity& entity) { return concat(entity.label, ' ', on_one_line(entity.text)); });
}

bool are_same_words(std::string_view one, std::string_view other) {
  return one == other || in_normal_form(one, NormalForm::Nfc) == in_normal_form(other, NormalForm::Nfc);
}

std::string describe_change(std::string_view was, std::string_view is) {
  const size_t start = start_of_difference(was, is);
  const auto shown = [&](std::string_view text) {
    return text.empty() ? "nothing" : concat(start > 0 ? "..." : "", excerpt(text.substr(start), most_shown));
  };
  return concat("was ", shown(was), ", is ", shown(is));
}

std::optional<std::string> change_of_answer(const TaskAnswer& earlier, const TaskAnswer& answer) {
  std::optional<std::vector<std::string>> was = answer_lines(earlier);
  if (!was) return std::nullopt;
  std::vector<std::string> is = answer_lines(answer).value_or(std::vector<std::string>());
  // Their order follows their scores, which may be as good as equal.
  if (earlier.detections || earlier.segments) {
    std::ranges::sort(*was);
    std::ranges::sort(is);
  }
  if (!std::ranges::equal(*was, is, are_same_words)) return describe_change(join(*was, "; "), join(is, "; "));
  const std::vector<std::string> offsets = offsets_in(earlier);
  if (offsets.empty() || offsets == offsets_in(answer)) return std::nullopt;
  return describe_change("at " + join(offsets, "; "), "at " + join(offsets_in(answer), "; "));
}

}  // namespace mpsrun
