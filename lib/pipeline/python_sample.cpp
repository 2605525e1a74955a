#include "pipeline/python_sample.h"

#include <nlohmann/json.hpp>

#include "base/json.h"
#include "formats/json_values.h"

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

std::vector<LeafComparison> compare_with_python(const LoadedModel& model, const Leaves& outputs, Criteria criteria) {
  const std::vector<KeptOutput> kept = model.parse_extra_file("sample_outputs.json", parse_kept_outputs);
  Leaves actual;
  Leaves wanted;
  for (size_t i = 0; i < kept.size(); ++i) {
    const bool is_there = i < outputs.size() && outputs[i].value.isTensor();
    const std::string name = is_there ? outputs[i].name : "output." + std::to_string(i);
    if (is_there)
      actual.push_back({name, outputs[i].value.toTensor().flatten().slice(0, 0, std::nullopt, kept[i].step)});
    wanted.push_back({name, kept[i].values});
  }
  criteria.floats_may_differ_in_dtype = true;
  std::vector<LeafComparison> results = compare_leaves(actual, wanted, criteria);
  for (LeafComparison& result : results) result.against = Baseline::Expected;
  return results;
}

}  // namespace mpsrun
