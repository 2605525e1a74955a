#include "commands/compare/accuracy.h"

#include <map>

#include "base/text.h"
#include "base/unicode.h"
#include "base/wording.h"

namespace mpsrun {
namespace {

using Classes = std::vector<RankedClass>;

// The only output that can be ranked, or else the only one that is named logits.
Classes classes_of_one_item(const Answered& answered, const Leaves& outputs) {
  std::map<std::string, Classes> ranked;
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (const auto& top = answered.top.at(i); top && top->size() > 1) ranked[outputs[i].name] = *top;
  }
  const auto is_named_otherwise = [](const auto& entry) { return !entry.first.ends_with("logits"); };
  if (!std::ranges::all_of(ranked, is_named_otherwise)) std::erase_if(ranked, is_named_otherwise);
  if (ranked.size() > 1) {
    throw Error(
        ExitCode::BadInput,
        concat("both ", ranked.begin()->first, " and ", ranked.rbegin()->first, " could be the classes' scores"),
        "--ignore-output NAME leaves one out.");
  }
  Classes classes = ranked.empty() ? Classes() : ranked.begin()->second;
  if (classes.empty() || classes.front().row)
    throw Error(ExitCode::BadInput, "accuracy needs one score for each of several classes, which no output has");
  return classes;
}

// pandas writes a column of integers with a gap as 1.0.
std::string without_zero_fraction(const std::string& label) {
  static const std::regex whole(R"(^(\d{1,15})[.,]0$)");
  return label.size() < 20 ? std::regex_replace(label, whole, "$1") : label;
}

}  // namespace

bool has_right_label(const Answered& answered, const Leaves& outputs, const std::string& label) {
  const Classes classes = classes_of_one_item(answered, outputs);
  const std::string plain = without_zero_fraction(label);
  const auto folded = [](const std::string& text) { return in_normal_form(text, NormalForm::NfkcWithoutCase); };
  const std::string wanted = folded(plain);
  const bool has_numbers_as_names =
      std::ranges::any_of(classes, [](const RankedClass& each) { return parse_integer(each.label).has_value(); });
  const std::vector<std::function<bool(const RankedClass&)>> readings{
      [&](const RankedClass& each) { return each.label == label; },
      [&](const RankedClass& each) { return folded(each.label) == wanted; },
      [&](const RankedClass& each) { return !has_numbers_as_names && parse_integer(plain) == each.index; }};
  for (const auto& is_meant : readings) {
    if (std::ranges::any_of(classes, is_meant))
      return is_meant(classes.front()) && !std::isnan(classes.front().probability.value_or(0));
  }
  std::vector<std::string> names = texts_of(classes, &RankedClass::label);
  std::erase(names, "");
  throw Error(ExitCode::BadInput,
              concat("its label, '", excerpt(label), "', is none of the model's ", classes.size(), " classes"),
              names.empty() ? "The model has no names for them. Give indices from 0, or the names with --labels."
                            : suggest(label, names));
}

}  // namespace mpsrun
