#include "data/inputs/told_rate.h"

#include <cmath>
#include <set>

#include "data/tensor/schema.h"

namespace mpsrun {
namespace {

// A `rate` outside this range is something else, such as a speed or a dilation.
constexpr double lowest_rate = 1000;
constexpr double highest_rate = 1e7;

std::optional<int64_t> rate_in(const c10::IValue& value) {
  double rate = 0;
  if (value.isInt() || value.isDouble()) rate = value.toScalar().toDouble();
  if (value.isTensor() && value.toTensor().numel() == 1) rate = value.toTensor().item<double>();
  return rate >= lowest_rate && rate <= highest_rate ? std::optional<int64_t>(std::llround(rate)) : std::nullopt;
}

}  // namespace

void convert_to_told_rate(const c10::FunctionSchema& schema, Given& given, ValueReader& reader) {
  static const std::set<std::string> names{"sr", "fs", "rate", "sample_rate", "sampling_rate", "samplerate"};
  if (!reader.prepared().has_recording) return;
  const std::vector<c10::Argument> parameters = parameters_of(schema);
  for (size_t told = 0; told < parameters.size(); ++told) {
    const std::string& name = parameters[told].name();
    const std::optional<c10::IValue> value = given[told] ? given[told] : parameters[told].default_value();
    const std::optional<int64_t> rate = value && names.contains(name) ? rate_in(*value) : std::nullopt;
    if (!rate) continue;
    for (size_t i = 0; i < parameters.size(); ++i) {
      if (auto& input = given[i]) input = reader.at_rate(*input, parameters[i].name(), *rate, name);
    }
    return;
  }
}

}  // namespace mpsrun
