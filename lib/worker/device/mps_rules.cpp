#include "device/mps_rules.h"

#include <ATen/core/Tensor.h>

#include <map>
#include <set>

#include "base/text.h"
#include "data/tensor/dtype.h"
#include "device/operators/list.h"
#include "device/rule_table.h"

namespace mpsrun::mps_rules {
namespace {

using Arguments = c10::ArrayRef<c10::IValue>;

std::optional<MacosVersion> macos_version;

bool may_be_before(MacosVersion version) { return !macos_version || *macos_version < version; }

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

bool is_dense_in_no_format(const c10::IValue& argument) {
  if (!argument.isTensor() || !argument.toTensor().defined()) return false;
  return !argument.toTensor().is_contiguous(argument.toTensor().suggest_memory_format());
}

bool mixes_half_and_float(Arguments arguments) {
  const auto is_float = [](const c10::IValue& argument) {
    return argument.isTensor() && argument.toTensor().defined() && argument.toTensor().scalar_type() == at::kFloat;
  };
  return is_half(arguments[0].toTensor()) && std::ranges::any_of(arguments, is_float);
}

bool is_adaptive_max_pool(const std::string& name) {
  return name == "aten::adaptive_max_pool1d" || name == "aten::adaptive_max_pool2d";
}

}  // namespace

void set_macos_version(MacosVersion version) { macos_version = version; }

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
                     macos_version.has_value()};
}

std::optional<Hazard> known_hazard(const c10::FunctionSchema& schema, Arguments arguments) {
  static const std::set<std::string> norms{"aten::batch_norm", "aten::group_norm", "aten::instance_norm",
                                           "aten::layer_norm", "aten::rms_norm"};
  const std::string& name = schema.name();
  const auto is_huge = [](const c10::IValue& argument) {
    return argument.isTensor() && argument.toTensor().defined() && argument.toTensor().numel() >= int64_t{1} << 32;
  };
  if (std::ranges::any_of(arguments, is_huge))
    return Hazard{"tensors of 2^32 elements or more", "Use a smaller batch."};
  if (norms.contains(name) && mixes_half_and_float(arguments))
    return Hazard{"a half input with float32 weights", "Give the input and the weights one dtype."};
  return known_hazard_of_layout(schema, arguments);
}

std::optional<Hazard> known_hazard_of_layout(const c10::FunctionSchema& schema, Arguments arguments) {
  static const std::set<std::string> strided_before_15{"aten::addcdiv_", "aten::addcmul_", "aten::silu", "aten::silu_",
                                                       "aten::softplus"};
  const std::string& name = schema.name();
  const std::string make_contiguous = concat("Call .contiguous() first, or pass --contiguous-op ", name, '.');
  if (is_convolution(name) && is_dense_in_no_format(arguments[1]))
    return Hazard{"a weight that is not contiguous", make_contiguous};
  if (std::ranges::none_of(arguments, is_dense_in_no_format)) return std::nullopt;
  if (name == "aten::where") return Hazard{"an input that is not contiguous", make_contiguous};
  if (strided_before_15.contains(name) && may_be_before({15, 0}))
    return Hazard{"an input that is not contiguous, before macOS 15", make_contiguous};
  return std::nullopt;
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
