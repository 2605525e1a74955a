#include "commands/fix/verification.h"

#include "base/text.h"
#include "base/wording.h"
#include "commands/quantize/savings.h"
#include "generation/cpu_in_float32.h"
#include "generation/source_check.h"
#include "graph/runtime/exceptions.h"
#include "protocol/codec.h"

namespace mpsrun {

std::vector<const Device*> FixDevices::all() const {
  std::vector<const Device*> devices{&cpu_device(), mps.get(), cuda.get()};
  std::erase(devices, nullptr);
  return devices;
}

Verification::Verification(const CheckedRun& run, const Call& call, const FixDevices& devices,
                           const ComparisonOptions& options, OutputKind kind)
    : kind_(kind),
      inputs_(run.runner().adapted().inputs),
      on_device_(run.outputs),
      on_cpu_(call.reference ? call.reference->outputs
                             : leaves_of(CpuInFloat32(run.runner().adapted().frozen).call(call.inputs))),
      noise_(run.noise) {
  for (const Device* device : devices.all()) {
    Criteria criteria = criteria_for(run.runner().adapted(), options, *device);
    criteria.random_leaves = run.random_outputs;
    criteria_.emplace(device, criteria);
  }
}

std::vector<LeafComparison> Verification::compare(const Leaves& outputs, const Criteria& criteria) const {
  if (kind_ == OutputKind::Any) {
    // Where ties were broken otherwise than on the CPU, the device's own outputs are the ones to repeat.
    const std::vector<LeafComparison> repeated = noise_->compare(outputs, on_device_, criteria);
    return overall_status(repeated) == Status::Mismatch ? noise_->compare(outputs, on_cpu_, criteria) : repeated;
  }
  // The mean of a token's logits says nothing, and would only widen their tolerance.
  const auto telling_part = [&](const Leaf& leaf) {
    const at::Tensor values = leaf.value.toTensor().to(at::kFloat);
    return kind_ == OutputKind::Logits ? values.sub(values.nan_to_num(0, 0, 0).mean(-1, true)) : values;
  };
  const Precision precision = coarser(Precision::of(at::kFloat), criteria.precision);
  std::vector<LeafComparison> results;
  results.reserve(on_cpu_.size());
  for (size_t i = 0; i < on_cpu_.size(); ++i)
    results.push_back(
        compare_positions({on_cpu_[i].name, telling_part(outputs.at(i))}, telling_part(on_cpu_[i]), precision));
  return results;
}

void Verification::require_right(const Device& device, const std::function<Leaves()>& run_fixed) const {
  const std::string failure = concat("the fixed model was not written, since on ", device.type(), ' ');
  Leaves outputs;
  try {
    outputs = run_fixed();
  } catch (const std::exception& error) {
    const Problem problem = explain_exception(error);
    throw Error(ExitCode::FailsOnDevice,
                Problem{.message = concat(failure, "it fails: ", problem.message), .where = problem.where});
  }
  for (const LeafComparison& leaf : compare(outputs, criteria_.at(&device))) {
    if (leaf.status == Status::Mismatch)
      throw Error(ExitCode::Mismatch, concat(failure, leaf.name, " differs: ", leaf.message));
  }
}

void Verification::require_right(const Device& device, const std::vector<c10::IValue>& in_order) const {
  require_right(device, [&] {
    TORCH_CHECK(in_order.size() == on_device_.size(), "Python gets ", count_of(in_order.size(), "output"), " from it");
    Leaves named = on_device_;
    for (size_t i = 0; i < named.size(); ++i) named[i].value = in_order[i];
    return named;
  });
}

Finding verified(const std::string& what, const FixDevices& devices, const std::vector<ValueInfo>& inputs) {
  std::vector<std::string> shapes;
  for (const ValueInfo& input : inputs) {
    if (input.shape) shapes.push_back(concat(input.name, " as ", input.dtype, ' ', format_shape(*input.shape)));
  }
  return {FindingKind::Verified, Severity::Note,
          concat(what, " and verified after a plain .to(), on ", join(texts_of(devices.all(), &Device::type)),
                 shapes.empty() ? "" : concat(", for ", list_some(shapes, 8), " only"))};
}

std::map<std::string, std::string> new_extra_files(const Context& context) {
  const std::optional<Quantization>& quantization = context.report.quantization;
  if (!quantization || quantization->is_stored) return {};
  return {{quantization_file, to_json_line(*quantization)}};
}

}  // namespace mpsrun
