#include "device/mps_rules.h"

#include <ATen/core/Tensor.h>

#include <map>
#include <set>

#include "base/text.h"
#include "data/tensor/dtype.h"
#include "device/operators/list.h"

namespace mpsrun::mps_rules {
namespace {

using Arguments = c10::ArrayRef<c10::IValue>;

std::optional<Version> targeted_macos;

bool may_be_before(Version version) { return !targeted_macos || *targeted_macos < version; }

const std::set<std::string>& missing_kernels() {
  static const std::set<std::string> missing = [] {
    const std::vector<std::string> names = split(operators_missing_on_mps, '\n');
    return std::set<std::string>(names.begin(), names.end());
  }();
  return missing;
}

// True for an overload with a CPU kernel and none for MPS, and for a custom operator that is not known to have one.
bool lacks_kernel(const c10::FunctionSchema& schema) {
  // torchvision's macOS build has MPS kernels for these.
  static const std::set<std::string> known_custom{"torchvision::deform_conv2d", "torchvision::nms",
                                                  "torchvision::ps_roi_align",  "torchvision::ps_roi_pool",
                                                  "torchvision::roi_align",     "torchvision::roi_pool"};
  if (schema.name().starts_with("mpsrun::")) return false;
  if (!schema.name().starts_with("aten::") && !schema.name().starts_with("prim::"))
    return !known_custom.contains(schema.name());
  return missing_kernels().contains(c10::toString(schema.operator_name()));
}

bool is_convolution(const std::string& name) { return name.starts_with("aten::conv") || name == "aten::_convolution"; }

bool is_adaptive_max_pool(const std::string& name) {
  return name == "aten::adaptive_max_pool1d" || name == "aten::adaptive_max_pool2d";
}

}  // namespace

void set_target_macos(std::optional<Version> version) { targeted_macos = version; }

std::optional<Version> target_macos() { return targeted_macos; }

bool holds(c10::ScalarType dtype) { return !is_float64(dtype) && !c10::isQIntType(dtype) && !c10::isFloat8Type(dtype); }

std::optional<std::string> missing_kernel(const c10::FunctionSchema& schema) {
  if (lacks_kernel(schema) && !has_rule(schema, Effect::FallsBack)) return schema.name();
  static const std::map<std::string, std::string> callees{
      {"adaptive_avg_pool3d", "_adaptive_avg_pool3d"},
      {"ctc_loss", "_ctc_loss"},
      {"fake_quantize_per_channel_affine", "fake_quantize_per_channel_affine_cachemask"},
      {"fake_quantize_per_tensor_affine", "fake_quantize_per_tensor_affine_cachemask"},
      {"linalg_eigh", "_linalg_eigh"},
      {"linalg_eigvals", "_linalg_eigvals"},
      {"linalg_eigvalsh", "_linalg_eigh"},
      {"linalg_lstsq", "linalg_lstsq.out"},
      {"linalg_matrix_rank", "_linalg_svd"},
      {"linalg_svdvals", "_linalg_svd"},
      {"logspace", "logspace.out"},
      {"matrix_exp", "linalg_matrix_exp"},
      {"pdist", "_pdist_forward"},
      {"put", "put_"},
      {"rrelu", "rrelu_with_noise"}};
  const auto callee = callees.find(schema.name().substr(schema.name().find("::") + 2));
  if (callee == callees.end() || !missing_kernels().contains("aten::" + callee->second)) return std::nullopt;
  return "aten::" + callee->second.substr(0, callee->second.find('.'));
}

bool can_be_silently_wrong(const c10::FunctionSchema& schema) {
  return is_adaptive_max_pool(schema.name()) && has_rule(schema, Effect::Wrong);
}

bool needs_sizes_that_divide(const c10::FunctionSchema& schema) {
  static const std::set<std::string> pools{"aten::_adaptive_avg_pool2d", "aten::adaptive_avg_pool2d",
                                           "aten::adaptive_max_pool1d", "aten::adaptive_max_pool2d"};
  return pools.contains(schema.name());
}

std::optional<std::string> broken_limit(const c10::FunctionSchema& schema, Arguments arguments) {
  const std::optional<std::string> refusal = objection(schema, arguments, Effect::Refused);
  return refusal ? refusal : objection(schema, arguments, Effect::Wrong);
}

std::optional<ResultLimit> result_limit(const c10::FunctionSchema& schema, const at::Tensor& result) {
  const auto is_too_long = [](int64_t size) { return size > 65536; };
  if (!is_convolution(schema.name()) || !may_be_before({15, 1}) || std::ranges::none_of(result.sizes(), is_too_long))
    return std::nullopt;
  return ResultLimit{"before macOS 15.1, no dimension of a convolution's result may exceed 65536",
                     targeted_macos.has_value()};
}

std::vector<MetFault> faults_on_any_mac(const c10::FunctionSchema& schema, Arguments arguments) {
  std::vector<MetFault> met;
  for (const Rule* rule : known_faults_of(schema)) {
    const bool varies_by_mac = rule->effect == Effect::Unreliable || rule->effect == Effect::Aborts;
    if (!varies_by_mac || (targeted_macos && !rule->holds_on_macos(*targeted_macos))) continue;
    if (const auto circumstance = rule->objection(schema, arguments))
      met.push_back({rule, schema.name(), *circumstance});
  }
  return met;
}

bool argument_must_stay_on_host(const c10::FunctionSchema& schema, size_t index) {
  const std::string& name = schema.arguments()[index].name();
  return name == "batch_sizes" || name == "tensor_indices_or_sections" ||
         (name == "lengths" && schema.name() == "aten::_pack_padded_sequence");
}

bool result_is_on_host(const c10::FunctionSchema& schema, size_t index) {
  const std::string& name = schema.name();
  if (name == "aten::_pack_padded_sequence" || name == "aten::_pad_packed_sequence") return index == 1;
  return name == "aten::_shape_as_tensor" || name == "prim::NumToTensor";
}

bool takes_host_scalar(const c10::FunctionSchema& schema, size_t index) {
  static const std::set<std::string> arithmetic{"aten::add", "aten::sub", "aten::mul", "aten::div", "aten::rsub"};
  const std::string& name = schema.name();
  const bool in_place = name.ends_with('_');
  return (index == 1 || (index == 0 && !in_place)) &&
         arithmetic.contains(name.substr(0, name.size() - (in_place ? 1 : 0)));
}

}  // namespace mpsrun::mps_rules
