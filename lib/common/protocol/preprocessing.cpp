#include "protocol/preprocessing.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/json.h"
#include "base/text.h"
#include "base/wording.h"

namespace mpsrun {
namespace {

constexpr std::array<PreprocessingKey, 21> keys{{
    {"preprocess", "auto|imagenet|none", "For images. auto (default) takes imagenet for a photo classifier"},
    {"resize", "N|HxW", "Scales an image's shorter side to N, or both sides"},
    {"max-side", "N", "With --resize N, scales less if the longer side would exceed this"},
    {"keep-aspect", "yes|no", "With --resize HxW, scales both sides as the one that changes less"},
    {"side-multiple", "N", "Scales each side down to a multiple of this; with --keep-aspect, to the nearest"},
    {"crop", "N|HxW", "Keeps the centre of an image, after --resize"},
    {"crop-rounding", "even|down", "Where a crop starts that cannot be centred (default: even)"},
    {"pad-multiple", "N", "For --task image, pads each side to a multiple of this"},
    {"pad-least", "N", "For --task image, pads each side by at least so many pixels"},
    {"interpolation", "bilinear|bicubic|nearest", "For --resize (default: bilinear, antialiased)"},
    {"color", "rgb|bgr|gray|rgba", "The channels of an image (default: what the model takes)"},
    {"layout", "nchw|nhwc|chw|hwc", "The dimensions of an image (default: what the model takes)"},
    {"pixel-max", "X", "The value of white, before --mean and --std (default: 1)"},
    {"mean", "X[,X,X]", "Is subtracted from each channel"},
    {"std", "X[,X,X]", "Then divides each channel"},
    {"sample-rate", "HZ", "Resamples audio to this rate"},
    {"channels", "N", "Mixes audio down to 1 channel, or repeats mono N times"},
    {"max-samples", "N", "Cuts audio there, with a warning"},
    {"columns", "NAME,...", "The columns of a table to use, by name or by number from 1"},
    {"header", "yes|no", "Whether a table has a header, where it cannot be told"},
    {"decimal", "point|comma", "A table's decimal mark, where it cannot be told"},
}};

class FlagReader {
 public:
  explicit FlagReader(const PreprocessingFlags& flags) : flags_(flags) {}

  std::string choice(const std::string& name) const {
    std::string word = lowercase(text(name));
    if (!word.empty() && std::ranges::count(split(form(name), '|'), word) == 0) throw malformed(name);
    return word;
  }

  std::vector<std::string> words(const std::string& name, char separator) const {
    if (!flags_.contains(name)) return {};
    std::vector<std::string> parts = split(text(name), separator);
    for (std::string& part : parts) part = std::string(trim(part));
    return parts;
  }

  std::vector<double> numbers(const std::string& name, bool positive) const {
    std::vector<double> values;
    for (const std::string& word : words(name, ',')) {
      const double value = parse_decimal(word).value_or(NAN);
      if (!std::isfinite(value) || (positive && value <= 0)) throw malformed(name);
      values.push_back(value);
    }
    return values;
  }

  std::vector<int64_t> sizes(const std::string& name, size_t most) const {
    std::vector<int64_t> values;
    for (const std::string& word : words(name, contains(text(name), ",") ? ',' : 'x')) {
      const int64_t value = parse_integer(word).value_or(0);
      if (value < 1 || value > INT32_MAX || values.size() == most) throw malformed(name);
      values.push_back(value);
    }
    return values;
  }

  template <class Number>
  std::optional<Number> one(const std::string& name, const std::vector<Number>& values) const {
    if (values.size() > 1) throw malformed(name);
    return values.empty() ? std::nullopt : std::optional(values.front());
  }

 private:
  std::string text(const std::string& name) const { return flags_.contains(name) ? flags_.at(name) : ""; }

  static std::string form(const std::string& name) {
    return std::ranges::find_if(keys, [&](const PreprocessingKey& key) { return key.name == name; })->form;
  }

  Error malformed(const std::string& name) const {
    return {ExitCode::BadInput, concat("--", name, " takes ", form(name), ", not '", text(name), '\'')};
  }

  const PreprocessingFlags& flags_;
};

std::string flag_text(const Json& value) {
  if (value.is_boolean()) return value.get<bool>() ? "yes" : "no";
  return value.is_array() ? join(texts_of(value, flag_text), ",") : text_of(value);
}

}  // namespace

std::span<const PreprocessingKey> preprocessing_keys() { return keys; }

Preprocessing parse_preprocessing(const PreprocessingFlags& flags) {
  const FlagReader read(flags);
  Preprocessing parsed{
      {read.choice("preprocess"), read.sizes("resize", 2), read.sizes("crop", 2), read.choice("interpolation"),
       read.choice("color"), read.choice("layout"), read.one("pixel-max", read.numbers("pixel-max", true)),
       read.numbers("mean", false), read.numbers("std", true), read.one("max-side", read.sizes("max-side", 1)),
       read.choice("crop-rounding"), read.one("side-multiple", read.sizes("side-multiple", 1)),
       read.choice("keep-aspect") == "yes", read.one("pad-multiple", read.sizes("pad-multiple", 1)),
       read.one("pad-least", read.sizes("pad-least", 1))},
      {read.one("sample-rate", read.sizes("sample-rate", 1)), read.one("channels", read.sizes("channels", 1)),
       read.one("max-samples", read.sizes("max-samples", 1))},
      {read.words("columns", ','), {}, {}}};
  if (flags.contains("header")) parsed.table.header = read.choice("header") == "yes";
  if (flags.contains("decimal")) parsed.table.decimal = read.choice("decimal") == "comma" ? ',' : '.';
  return parsed;
}

PreprocessingFlags preprocessing_from_json(std::string_view text) {
  const Json json = parse_json(text);
  if (!json.is_object()) throw Error(ExitCode::BadInput, "it is not a JSON object");
  const std::vector<std::string> names = texts_of(keys, &PreprocessingKey::name);
  PreprocessingFlags flags;
  for (const auto& item : json.items()) {
    const std::string name = join(split(item.key(), '_'), "-");
    if (std::ranges::count(names, name) == 0)
      throw Error(ExitCode::BadInput, concat("it has the unknown key '", item.key(), '\''), suggest(name, names));
    flags[name] = flag_text(item.value());
  }
  parse_preprocessing(flags);
  return flags;
}

}  // namespace mpsrun
