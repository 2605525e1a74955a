#include "data/inputs/tensor_spec.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/full.h>

#include <regex>

#include "base/error.h"
#include "base/text.h"
#include "base/wording.h"
#include "data/formats/raw.h"
#include "data/tensor/dtype.h"

namespace mpsrun {
namespace {

using Fill = TensorSpec::Fill;

Error malformed(const std::string& cause) {
  return {
      ExitCode::BadInput, cause,
      "A generated tensor is SHAPE[:DTYPE][:ones|zeros|LOW..HIGH], as in 1x128:int64:0..999, or scalar:VALUE[:DTYPE]."};
}

void set_fill(TensorSpec& spec, Fill fill, const c10::Scalar& low, const c10::Scalar& high = {}) {
  if (spec.fill != Fill::Unsaid) throw malformed("its values are given twice");
  spec.fill = fill;
  spec.low = low;
  spec.high = high;
}

void apply_modifier(TensorSpec& spec, const std::string& word) {
  const size_t dots = word.find("..");
  if (const auto dtype = parse_dtype(word)) {
    if (spec.dtype) throw malformed("its dtype is given twice");
    spec.dtype = dtype;
  } else if (word == "ones" || word == "zeros") {
    set_fill(spec, Fill::Constant, word == "ones" ? 1 : 0);
  } else if (dots != std::string::npos && !contains(word, "...")) {
    const auto low = parse_number(word.substr(0, dots));
    const auto high = parse_number(word.substr(dots + 2));
    if (!low || !high || !std::isfinite(high->toDouble() - low->toDouble()) || low->toDouble() > high->toDouble()) {
      throw malformed(concat('\'', excerpt(word), "' is not a range from a lower number to a higher one"));
    }
    set_fill(spec, Fill::Range, *low, *high);
  } else {
    throw malformed(concat('\'', excerpt(word), "' is not a dtype, a range, ones or zeros"));
  }
}

c10::ScalarType natural_dtype(const TensorSpec& spec, const TensorHint& hint) {
  const bool fractional = spec.fill != Fill::Unsaid && (spec.low.isFloatingPoint() || spec.high.isFloatingPoint());
  if (hint.dtype && (!fractional || c10::isFloatingType(*hint.dtype))) return *hint.dtype;
  if (!spec.shape.empty() || spec.fill != Fill::Constant || fractional) return at::kFloat;
  return spec.low.isBoolean() ? at::kBool : at::kLong;
}

void choose_fill(TensorSpec& spec, c10::ScalarType dtype, const std::string& name, const TensorHint& hint) {
  if (hint.embedding_rows) {
    set_fill(spec, Fill::Range, 0, *hint.embedding_rows - 1);
  } else if (is_mask_name(name)) {
    // A padding mask marks what to leave out, so ones would leave nothing.
    const bool marks_padding = hint.role ? hint.role != TextRole::Mask : contains(lowercase(name), "padding");
    set_fill(spec, Fill::Constant, marks_padding ? 0 : 1);
  } else if (dtype == at::kByte) {
    set_fill(spec, Fill::Range, 0, 255);
  } else if (c10::isIntegralType(dtype, true)) {
    set_fill(spec, Fill::Constant, 1);  // Valid as an index, a length and a mask.
  } else {
    set_fill(spec, Fill::Normal, 0);
  }
}

bool is_digits(std::string_view text) {
  return !trim(text).empty() && trim(text).find_first_not_of("0123456789") == std::string_view::npos;
}

// Integers must be exact. A floating dtype may round a number, but not turn it into infinity.
bool holds(c10::ScalarType dtype, const c10::Scalar& number) {
  if (!c10::isIntegralType(dtype, true)) {
    const double size = std::abs(number.toDouble());
    return std::isinf(size) ? dtype != at::kFloat8_e4m3fn : std::isnan(size) || size <= largest_value(dtype);
  }
  return !number.isFloatingPoint() && (number.toLong() >= 0 || c10::isSignedType(dtype)) &&
         at::full({}, number, at::kLong).to(dtype).item().toLong() == number.toLong();
}

std::string describe_fill(const TensorSpec& spec) {
  if (spec.fill == Fill::Normal) return "random normal";
  if (spec.fill == Fill::Range) return concat("random in ", spec.low, "..", spec.high);
  return concat(spec.shape.empty() ? "" : "all ", spec.low);
}

}  // namespace

std::optional<TensorSpec> parse_tensor_spec(const std::string& text) {
  static const std::regex times("×");
  std::vector<std::string> words = split(std::regex_replace(lowercase(text), times, "x"), ':');
  for (std::string& word : words) word = std::string(trim(word));
  TensorSpec spec;
  size_t next = 1;
  if (words[0] == "scalar") {
    const std::string value = words.size() > 1 ? words[next++] : "";
    const auto number = value == "true" || value == "false" ? c10::Scalar(value == "true") : parse_number(value);
    if (!number) throw malformed("scalar: needs a number, as in scalar:0.5");
    set_fill(spec, Fill::Constant, *number);
  } else if (const std::vector<std::string> sizes = split(words[0], 'x'); std::ranges::all_of(sizes, is_digits)) {
    for (const std::string& digits : sizes) {
      const auto size = parse_integer(std::string(trim(digits)));
      if (!size) throw malformed(concat("the size ", excerpt(digits), " is too large"));
      spec.shape.push_back(*size);
    }
  } else {
    return std::nullopt;
  }
  for (; next < words.size(); ++next) apply_modifier(spec, words[next]);
  return spec;
}

bool is_mask_name(const std::string& name) {
  static const std::regex mask("masks?($|[^a-z])");
  return std::regex_search(lowercase(name), mask);
}

TensorMaker::TensorMaker(TensorHints hints, uint64_t seed)
    : hints_(std::move(hints)), generator_(at::detail::createCPUGenerator(seed)) {}

const TensorHint& TensorMaker::hint(const std::string& name) const {
  static const TensorHint none;
  const auto found = hints_.find(name);
  return found == hints_.end() ? none : found->second;
}

at::Tensor TensorMaker::generate(TensorSpec spec, const std::string& name) {
  const c10::ScalarType dtype = spec.dtype.value_or(natural_dtype(spec, hint(name)));
  byte_count(spec.shape, dtype);
  const bool indices = spec.fill == Fill::Unsaid && hint(name).embedding_rows;
  if (spec.fill == Fill::Unsaid) choose_fill(spec, dtype, name, hint(name));
  for (const c10::Scalar& number : {spec.low, spec.high}) {
    if (!holds(dtype, number)) throw malformed(concat(dtype_name(dtype), " cannot hold ", number));
  }
  fillings_[name] = describe_fill(spec);

  if (spec.fill == Fill::Constant) return at::full(spec.shape, spec.low, dtype);
  if (spec.fill == Fill::Range && (indices || c10::isIntegralType(dtype, true))) {
    const int64_t high = spec.high.toLong();
    const auto beyond = high == INT64_MAX ? std::nullopt : std::optional(high + 1);
    return at::empty(spec.shape, at::kLong).random_(spec.low.toLong(), beyond, generator_).to(dtype);
  }
  // Drawn in float32, so that a seed gives the same numbers in every floating dtype.
  const at::Tensor drawn = at::empty(spec.shape, c10::isComplexType(dtype) ? at::kComplexFloat : at::kFloat);
  if (spec.fill == Fill::Normal) return drawn.normal_(0, 1, generator_).to(dtype);
  const double low = spec.low.toDouble();
  const double high = spec.high.toDouble();
  if (std::max({-low, high, high - low}) > largest_value(at::kFloat)) throw malformed("its range is beyond float32's");
  return drawn.uniform_(low, high, generator_).to(dtype);
}

std::string TensorMaker::filling_of(const std::string& name) const {
  const auto found = fillings_.find(name);
  return found == fillings_.end() ? "" : found->second;
}

}  // namespace mpsrun
