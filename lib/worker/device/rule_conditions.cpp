#include "device/rule_conditions.h"

#include <ATen/core/Tensor.h>

#include <map>

#include "base/text.h"
#include "base/wording.h"
#include "data/tensor/dtype.h"

namespace mpsrun::mps_rules {
namespace {

using Schema = c10::FunctionSchema;
using Arguments = c10::ArrayRef<c10::IValue>;
using Words = std::optional<std::string>;

Words only_if(bool holds, std::string_view words) { return holds ? Words(words) : std::nullopt; }

// None if the operator has no such argument.
c10::IValue argument_named(const Schema& schema, Arguments arguments, const char* name) {
  const auto index = schema.argumentIndexWithName(name);
  return index ? arguments[*index] : c10::IValue();
}

Words uneven_pooling(Arguments arguments, bool may_grow) {
  const std::vector<int64_t> target = arguments[1].toIntVector();
  const at::IntArrayRef sizes = arguments[0].toTensor().sizes();
  if (sizes.size() < target.size()) return std::nullopt;
  const std::vector<int64_t> source = sizes.slice(sizes.size() - target.size()).vec();
  bool shrinks_evenly = true;
  bool grows_evenly = may_grow;
  for (size_t i = 0; i < target.size(); ++i) {
    if (source[i] == 0 || target[i] == 0) return std::nullopt;
    shrinks_evenly = shrinks_evenly && source[i] % target[i] == 0;
    grows_evenly = grows_evenly && target[i] % source[i] == 0;
  }
  return only_if(!shrinks_evenly && !grows_evenly, concat("adaptive pooling on MPS needs sizes that divide, not ",
                                                          format_shape(source), " to ", format_shape(target)));
}

Words transposed_in_3d(const Schema& schema, Arguments arguments) {
  const c10::IValue transposed = argument_named(schema, arguments, "transposed");
  const at::Tensor& weight = arguments[1].toTensor();
  return only_if(weight.dim() == 5 && (transposed.isNone() || transposed.toBool()),
                 concat("MPS has no ", dtype_name(weight.scalar_type()), " conv_transpose3d"));
}

Words has_projections(const Schema& schema, Arguments arguments) {
  const std::vector<at::Tensor> state = argument_named(schema, arguments, "hx").toTensorVector();
  return only_if(state.size() == 2 && state[0].sizes() != state[1].sizes(), "MPS has no LSTM with projections");
}

Words has_dropout(const Schema& schema, Arguments arguments) {
  return only_if(argument_named(schema, arguments, "dropout_p").toDouble() > 0, "MPS has no attention with dropout");
}

Words strided_above_rank_4(const Schema& /*schema*/, Arguments arguments) {
  const auto is_it = [](const c10::IValue& operand) {
    return operand.toTensor().dim() > 4 && !operand.toTensor().is_contiguous();
  };
  return only_if(std::ranges::any_of(arguments.slice(0, 3), is_it),
                 "above 4 dimensions, attention on MPS needs contiguous inputs");
}

Words has_lowest_mask(const Schema& schema, Arguments arguments) {
  const c10::IValue given = argument_named(schema, arguments, "attn_mask");
  if (!given.isTensor() || !given.toTensor().is_floating_point() || given.toTensor().element_size() > 4)
    return std::nullopt;
  const at::Tensor mask = given.toTensor().cpu().to(at::kFloat);
  return only_if(mask.lt(lowest_safe_mask).logical_and(mask.isfinite()).any().item<bool>(), closed_row);
}

Words is_bicubic(const Schema& schema, Arguments arguments) {
  constexpr int64_t bicubic = 2;
  return only_if(argument_named(schema, arguments, "interpolation_mode").toInt() == bicubic,
                 "MPS has no bicubic sampling in three dimensions");
}

Words makes_integers(const Schema& schema, Arguments arguments) {
  const c10::IValue out = argument_named(schema, arguments, "out");
  return only_if(out.isTensor() && c10::isIntegralType(out.toTensor().scalar_type(), true),
                 "on MPS it makes no integers");
}

Words reduces_by_product(const Schema& schema, Arguments arguments) {
  return only_if(argument_named(schema, arguments, "reduce").toStringRef() == "prod",
                 "MPS has no int64 product for it");
}

// addmm and baddbmm start with what they add.
size_t left_matrix_of(const Schema& schema) { return schema.argumentIndexWithName("beta") ? 1 : 0; }

Words has_long_sums(const Schema& schema, Arguments arguments) {
  const at::Tensor& left = arguments[left_matrix_of(schema)].toTensor();
  return only_if(left.dim() > 0 && is_unsafe_length_of_sum(left.size(-1)),
                 "MPS sums 32,767 or more products wrongly on M1 and M2");
}

// A smaller result takes another kernel.
Words has_long_sums_in_tiles(const Schema& schema, Arguments arguments) {
  constexpr int64_t tile = 16;
  const at::Tensor& left = arguments[left_matrix_of(schema)].toTensor();
  const at::Tensor& right = arguments[left_matrix_of(schema) + 1].toTensor();
  const bool fills_tile = left.dim() == 3 && right.dim() == 3 && std::min(left.size(1), right.size(2)) >= tile;
  return fills_tile ? has_long_sums(schema, arguments) : std::nullopt;
}

Words pads_large_volume(const Schema& schema, Arguments arguments) {
  const c10::IValue mode = argument_named(schema, arguments, "mode");
  const at::Tensor& volume = arguments[0].toTensor();
  return only_if((mode.isNone() || mode.toStringRef() == "constant") && volume.dim() == 5 &&
                     volume.size(3) * volume.size(4) >= 65536,
                 "MPS pads 5 dimensions wrongly once height times width reaches 65,536");
}

Words is_over_512_wide(const Schema& /*schema*/, Arguments arguments) {
  const at::Tensor& matrix = arguments[0].toTensor();
  return only_if(matrix.dim() >= 2 && std::min(matrix.size(-1), matrix.size(-2)) > 512,
                 "MPS takes at most 512 rows or columns");
}

Words does_not_fill_tiles(const Schema& /*schema*/, Arguments arguments) {
  const auto is_tiled = [](int64_t size) { return size % int8_kernel_tile == 0; };
  return only_if(!std::ranges::all_of(arguments[1].toTensor().sizes(), is_tiled),
                 "MPS needs both sizes of an 8-bit weight to be multiples of 32");
}

Words is_no_plain_product(const Schema& /*schema*/, Arguments arguments) {
  const at::Tensor& input = arguments[0].toTensor();
  const at::Tensor& codes = arguments[1].toTensor();
  const bool are_matrices = input.dim() == 2 && codes.dim() == 2 && input.is_contiguous() && codes.is_contiguous();
  return only_if(
      !are_matrices || !input.is_floating_point() || codes.scalar_type() != at::kChar ||
          input.size(1) != codes.size(1) || arguments[2].toTensor().sizes() != codes.size(0),
      "MPS needs a contiguous floating matrix, contiguous int8 weights, and one scale for each of their rows");
}

Words has_odd_scales(const Schema& /*schema*/, Arguments arguments) {
  const at::Tensor& scales = arguments[2].toTensor();
  return only_if(!scales.is_contiguous() || scales.dtype() != arguments[0].toTensor().dtype(),
                 "MPS reads the scales of an 8-bit weight as if they were contiguous, and of the input's dtype");
}

// The conditions from here on name the circumstance, and not the fault.

bool is_given(const c10::IValue& argument) { return argument.isTensor() && argument.toTensor().defined(); }

bool is_dense_in_no_format(const c10::IValue& argument) {
  return is_given(argument) && argument.toTensor().layout() == at::kStrided &&
         !argument.toTensor().is_contiguous(argument.toTensor().suggest_memory_format());
}

Words has_bias_above_rank_2(const Schema& /*schema*/, Arguments arguments) {
  return only_if(is_given(arguments[2]) && arguments[0].toTensor().dim() > 2,
                 "a bias and an input of 3 or more dimensions");
}

Words has_bias_for_single_rows(const Schema& schema, Arguments arguments) {
  return only_if(has_bias_above_rank_2(schema, arguments) && arguments[0].toTensor().size(-2) == 1,
                 "a bias and a batch of single rows");
}

Words has_bias_for_large_batch(const Schema& schema, Arguments arguments) {
  return only_if(has_bias_above_rank_2(schema, arguments) && arguments[0].toTensor().size(-3) > 65536,
                 "a bias and a batch above 65,536");
}

Words is_causal(const Schema& schema, Arguments arguments) {
  return only_if(argument_named(schema, arguments, "is_causal").toBool(), "is_causal in half precision");
}

Words has_float32_weights(const Schema& /*schema*/, Arguments arguments) {
  const auto is_float32 = [](const c10::IValue& argument) {
    return is_given(argument) && argument.toTensor().scalar_type() == at::kFloat;
  };
  return only_if(std::ranges::any_of(arguments, is_float32), "a half input with float32 weights");
}

Words has_strided_weight(const Schema& /*schema*/, Arguments arguments) {
  return only_if(is_dense_in_no_format(arguments[1]), "a weight that is not contiguous");
}

Words has_strided_input(const Schema& /*schema*/, Arguments arguments) {
  return only_if(std::ranges::any_of(arguments, is_dense_in_no_format), "an input that is not contiguous");
}

Words has_permuted_target(const Schema& /*schema*/, Arguments arguments) {
  return only_if(!arguments[0].toTensor().is_contiguous(), "a tensor that is not contiguous");
}

Words copies_gaps_to_host(const Schema& /*schema*/, Arguments arguments) {
  if (!is_given(arguments[1])) return std::nullopt;
  const at::Tensor& target = arguments[0].toTensor();
  const at::Tensor& source = arguments[1].toTensor();
  return only_if(target.is_cpu() && !source.is_cpu() && target.strides() == source.strides() &&
                     !source.is_non_overlapping_and_dense(),
                 "a copy to the CPU between views with the same gaps");
}

Words has_host_view_as_number(const Schema& /*schema*/, Arguments arguments) {
  const auto is_host_view = [](const c10::IValue& argument) {
    if (!is_given(argument)) return false;
    const at::Tensor& tensor = argument.toTensor();
    return tensor.is_cpu() && tensor.dim() == 0 && tensor.storage_offset() != 0;
  };
  return only_if(std::ranges::any_of(arguments, is_host_view), "an operand that is one element of a tensor on the CPU");
}

}  // namespace

Condition condition_named(const std::string& name) {
  static const std::map<std::string, Condition> conditions{
      {"sizes_do_not_divide", [](const Schema&, Arguments arguments) { return uneven_pooling(arguments, true); }},
      {"sizes_grow_or_do_not_divide",
       [](const Schema&, Arguments arguments) { return uneven_pooling(arguments, false); }},
      {"transposed_in_3d", transposed_in_3d},
      {"has_projections", has_projections},
      {"has_dropout", has_dropout},
      {"strided_above_rank_4", strided_above_rank_4},
      {"has_lowest_mask", has_lowest_mask},
      {"is_bicubic", is_bicubic},
      {"makes_integers", makes_integers},
      {"reduces_by_product", reduces_by_product},
      {"has_long_sums", has_long_sums},
      {"has_long_sums_in_tiles", has_long_sums_in_tiles},
      {"pads_large_volume", pads_large_volume},
      {"does_not_fill_tiles", does_not_fill_tiles},
      {"is_no_plain_product", is_no_plain_product},
      {"has_odd_scales", has_odd_scales},
      {"is_over_512_wide", is_over_512_wide},
      {"has_bias_above_rank_2", has_bias_above_rank_2},
      {"has_bias_for_single_rows", has_bias_for_single_rows},
      {"has_bias_for_large_batch", has_bias_for_large_batch},
      {"is_causal", is_causal},
      {"has_float32_weights", has_float32_weights},
      {"has_strided_weight", has_strided_weight},
      {"has_strided_input", has_strided_input},
      {"has_permuted_target", has_permuted_target},
      {"copies_gaps_to_host", copies_gaps_to_host},
      {"has_host_view_as_number", has_host_view_as_number}};
  return conditions.at(name);
}

}  // namespace mpsrun::mps_rules
