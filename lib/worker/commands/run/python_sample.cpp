#include "commands/run/python_sample.h"

#include <nlohmann/json.hpp>

#include "base/json.h"
#include "data/formats/json_values.h"

namespace mpsrun {
namespace {

// A large output is kept as every `step`th of its values.
struct KeptOutput {
  int64_t step = 1;
  at::Tensor values;
};

std::vector<KeptOutput> parse_kept_outputs(std::string_view text) {
  std::vector<KeptOutput> kept;
  try {
    const Json json = parse_json(text);
    for (const Json& output : json.at("outputs"))
      kept.push_back(
          {std::max<int64_t>(output.at("step").get<int64_t>(), 1), exact_tensor_from_json(output.at("values"))});
  } catch (const Json::exception&) {
    throw Error(ExitCode::BadInput, "it is not as mpsrun export writes it");
  }
  return kept;
}

}  // namespace

std::vector<LeafComparison> compare_with_python(const LoadedModel& model, const Leaves& outputs, Criteria criteria,
                                                RoundingNoise& noise) {
  const std::vector<KeptOutput> kept = model.parse_extra_file("sample_outputs.json", parse_kept_outputs);
  Leaves wanted;
  std::map<std::string, int64_t> steps;
  for (size_t i = 0; i < kept.size(); ++i) {
    const bool is_there = i < outputs.size() && outputs[i].value.isTensor();
    wanted.push_back({is_there ? outputs[i].name : "output." + std::to_string(i), kept[i].values});
    if (is_there) steps.emplace(outputs[i].name, kept[i].step);
  }
  const auto thinned = [&](const Leaves& leaves) {
    Leaves parts;
    for (const auto& [name, value] : leaves) {
      if (steps.contains(name))
        parts.push_back({name, value.toTensor().flatten().slice(0, 0, std::nullopt, steps.at(name))});
    }
    return parts;
  };
  criteria.floats_may_differ_in_dtype = true;
  std::vector<LeafComparison> results = noise.compare(thinned(outputs), wanted, criteria, thinned);
  for (LeafComparison& result : results) result.against = Baseline::Expected;
  return results;
}

}  // namespace mpsrun
