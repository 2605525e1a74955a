#include "graph/grouping/row_rules.h"

#include <ATen/ops/arange.h>

#include <numeric>

#include "base/text.h"
#include "graph/ir/operator_kinds.h"

namespace mpsrun {
namespace {

using AxesOf = Axes (*)(const TrackedCall& call, const Operand& operand);

// Far from the labels that count dimensions.
constexpr int first_own_label = 1000;

int64_t rank_of(const Operand& operand) { return operand.tensors.grouped.dim(); }

int64_t largest_rank(const TrackedCall& call) { return rank_of(*std::ranges::max_element(call.operands, {}, rank_of)); }

bool has_any_new_dimension(const TrackedCall& call) {
  return std::ranges::any_of(call.operands,
                             [](const Operand& operand) { return operand.rows && has_new_dimension(operand.tensors); });
}

std::optional<c10::IValue> argument(const TrackedCall& call, const std::string& name) {
  return named_argument(call.node, call.arguments, name);
}

Axes all_mixed(const Operand& operand) { return Axes(rank_of(operand), mixed_axis); }

// Dimensions line up from the last, as in broadcasting. The last `mixed` ones are mixed.
Axes from_end(const Operand& operand, int64_t mixed = 0) {
  Axes axes = all_mixed(operand);
  for (int64_t i = mixed; i < std::ssize(axes); ++i) axes[axes.size() - 1 - i] = static_cast<int>(i);
  return axes;
}

Axes only(const Operand& operand, int64_t dim) {
  Axes axes = all_mixed(operand);
  if (dim < std::ssize(axes) && !has_new_dimension(operand.tensors)) axes[dim] = 0;
  return axes;
}

// The first argument's last dimensions are mixed, and the other arguments are weights.
Axes over_last(const Operand& operand, int64_t mixed) {
  return operand.argument == 0 ? from_end(operand, mixed) : all_mixed(operand);
}

std::vector<int64_t> named_dimensions(const TrackedCall& call) {
  std::vector<int64_t> dims;
  for (const char* name :
       {"dim", "dims", "dimension", "dim0", "dim1", "dim2", "axis0", "axis1", "source", "destination"}) {
    const c10::IValue given = argument(call, name).value_or(c10::IValue());
    if (given.isInt()) dims.push_back(given.toInt());
    if (given.isIntList()) std::ranges::copy(given.toIntVector(), std::back_inserter(dims));
  }
  return dims;
}

// In front of a new dimension, one that is counted from the start is another in the group than alone.
bool names_same_dimensions(const TrackedCall& call) {
  const std::vector<int64_t> dims = named_dimensions(call);
  return !has_any_new_dimension(call) || (!dims.empty() && std::ranges::max(dims) < 0);
}

Axes elementwise(const TrackedCall& /*call*/, const Operand& operand) { return from_end(operand); }

Axes moves_dimensions(const TrackedCall& call, const Operand& operand) {
  return names_same_dimensions(call) ? from_end(operand) : all_mixed(operand);
}

// Without a dimension, these work on all.
Axes along_dimensions(const TrackedCall& call, const Operand& operand) {
  const std::vector<int64_t> dims = named_dimensions(call);
  const int64_t rank = largest_rank(call);
  if (dims.empty() || !names_same_dimensions(call) || rank_of(operand) < rank) return all_mixed(operand);
  Axes axes = from_end(operand);
  for (const int64_t dim : dims) axes.at(dim < 0 ? dim + rank : dim) = mixed_axis;
  return axes;
}

// Decomposing `x[:, 1] = y` also writes the whole of the first dimension, which mixes nothing.
Axes slice_scatter(const TrackedCall& call, const Operand& operand) {
  const TensorPair& target = call.operands.front().tensors;
  const TensorPair& source = call.operands.back().tensors;
  const bool writes_all =
      source.alone.sizes() == target.alone.sizes() && source.grouped.sizes() == target.grouped.sizes();
  return writes_all ? from_end(operand) : along_dimensions(call, operand);
}

// The source lacks the dimension along which it is written.
Axes select_scatter(const TrackedCall& call, const Operand& operand) {
  const Operand& target = call.operands.front();
  if (rank_of(call.operands.back()) + 1 != rank_of(target)) return all_mixed(operand);
  Axes axes = along_dimensions(call, target);
  const int64_t dim = named_dimensions(call).at(0);
  if (operand.argument > 0) axes.erase(axes.begin() + (dim < 0 ? dim + rank_of(target) : dim));
  return axes;
}

Axes over_last_one(const TrackedCall& /*call*/, const Operand& operand) { return over_last(operand, 1); }
Axes over_last_two(const TrackedCall& /*call*/, const Operand& operand) { return over_last(operand, 2); }
Axes over_last_three(const TrackedCall& /*call*/, const Operand& operand) { return over_last(operand, 3); }

Axes convolves(const TrackedCall& call, const Operand& operand) {
  return over_last(operand, call.arguments[1].toTensor().dim() - 1);
}

Axes normalizes(const TrackedCall& call, const Operand& operand) {
  return over_last(operand, std::ssize(call.arguments[1].toIntVector()));
}

Axes pads(const TrackedCall& call, const Operand& operand) {
  return over_last(operand, std::ssize(call.arguments[1].toIntVector()) / 2);
}

Axes batch_first(const TrackedCall& /*call*/, const Operand& operand) {
  return operand.argument == 0 ? only(operand, 0) : all_mixed(operand);
}

Axes two_batches_first(const TrackedCall& /*call*/, const Operand& operand) {
  return operand.argument < 2 ? only(operand, 0) : all_mixed(operand);
}

// In training mode it takes its statistics from the whole group.
Axes batch_norm(const TrackedCall& call, const Operand& operand) {
  return argument(call, "training").value_or(true).toBool() ? all_mixed(operand) : batch_first(call, operand);
}

Axes instance_norm(const TrackedCall& call, const Operand& operand) {
  const bool updates_statistics =
      argument(call, "running_mean") && argument(call, "use_input_stats").value_or(true).toBool();
  return updates_statistics ? all_mixed(operand) : batch_first(call, operand);
}

Axes embedding(const TrackedCall& /*call*/, const Operand& operand) {
  return operand.argument == 1 ? from_end(operand) : all_mixed(operand);
}

// Without a number of classes, the largest value decides the shape.
Axes one_hot(const TrackedCall& call, const Operand& operand) {
  return call.arguments[1].toInt() > 0 ? from_end(operand) : all_mixed(operand);
}

Axes matrix_product(const TrackedCall& call, const Operand& operand) {
  const size_t left = call.operands.size() - 2;  // addmm has a bias before the factors.
  if (operand.argument < left) return from_end(operand);
  if (rank_of(operand) < 2) return all_mixed(operand);
  Axes axes = from_end(operand);
  axes[axes.size() - (operand.argument == left ? 1 : 2)] = mixed_axis;
  return axes;
}

Axes attention(const TrackedCall& /*call*/, const Operand& operand) { return from_end(operand, 2); }

Axes recurrent(const TrackedCall& call, const Operand& operand) {
  const auto is_batch_first = argument(call, "batch_first");
  if (!is_batch_first || operand.argument > 1) return all_mixed(operand);
  return only(operand, operand.argument == 0 && is_batch_first->toBool() ? 0 : 1);
}

// A mask of type 0 is one for all sequences.
Axes fused_transformer(const TrackedCall& call, const Operand& operand) {
  static const std::set<std::string> sequences{"src", "query", "key", "value"};
  const std::string& name = call.node.schema().arguments()[operand.argument].name();
  const bool is_mask_by_sequence = name == "mask" && argument(call, "mask_type").value_or(0).toInt() > 0;
  return sequences.contains(name) || is_mask_by_sequence ? only(operand, 0) : all_mixed(operand);
}

Axes einsum(const TrackedCall& call, const Operand& operand) {
  const std::string equation = replace_all(replace_all(call.arguments[0].toStringRef(), " ", ""), "...", ".");
  const size_t arrow = equation.find("->");
  Axes axes = all_mixed(operand);
  if (arrow == std::string::npos) return axes;
  const std::string term = split(equation.substr(0, arrow), ',').at(&operand - call.operands.data());
  const auto elided = static_cast<int>(rank_of(operand) + 1 - std::ssize(term));
  size_t dim = 0;
  for (const char letter : term) {
    const bool is_kept = equation.find(letter, arrow) != std::string::npos && std::ranges::count(term, letter) == 1;
    for (int left = letter == '.' ? elided : 1; left > 0; --left, ++dim) {
      if (is_kept) axes.at(dim) = letter == '.' ? left : first_own_label + letter;
    }
  }
  return axes;
}

Axes index_select(const TrackedCall& call, const Operand& operand) {
  if (has_any_new_dimension(call)) return all_mixed(operand);
  return operand.argument == 0 ? along_dimensions(call, operand) : Axes(rank_of(operand), first_own_label);
}

// The dimension along which the index counts the group's items, if it does nothing else.
std::optional<int64_t> counted_dimension(const Operand& index, int64_t count) {
  const auto dim = index.rows ? std::nullopt : grown_dimension(index.tensors, count);
  const auto& [alone, grouped] = index.tensors;
  if (!dim || has_new_dimension(index.tensors) || alone.numel() != 1 || alone.cpu().item<int64_t>() != 0)
    return std::nullopt;
  return grouped.cpu().flatten().to(at::kLong).equal(at::arange(count)) ? dim : std::nullopt;
}

// x[indices]. A mask selects as many rows as it has true values, so it is no index.
std::optional<RowRule> index_rule(const TrackedCall& call, int64_t count) {
  const Operand& source = call.operands.front();
  if (has_any_new_dimension(call)) return std::nullopt;
  RowRule rule{{all_mixed(source)}};
  std::iota(rule.axes[0].begin(), rule.axes[0].end(), first_own_label);
  const auto indices = call.arguments[1].toListRef();
  for (size_t dim = 0; dim < indices.size(); ++dim) {
    if (indices[dim].isNone() || !indices[dim].toTensor().defined()) continue;
    const size_t position = rule.axes.size();
    const Operand& index = call.operands.at(position);
    if (index.tensors.grouped.scalar_type() != at::kLong && index.tensors.grouped.scalar_type() != at::kInt)
      return std::nullopt;
    rule.axes.push_back(from_end(index));
    const bool is_one_row_each =
        source.rows && std::cmp_equal(source.rows->dim, dim) && source.tensors.alone.size(source.rows->dim) == 1;
    const auto counted = is_one_row_each ? counted_dimension(index, count) : std::nullopt;
    rule.axes[0].at(dim) = counted ? rule.axes.back()[*counted] : mixed_axis;
    if (counted) rule.row_counter = position;
  }
  return rule;
}

struct Family {
  OperatorNames names;
  AxesOf axes_of;
  bool broadcasts = true;
};

const std::vector<Family>& families() {
  static const std::vector<Family> all{
      {OperatorNames(
           "to type_as cpu contiguous clone detach alias copy fill zero expand expand_as broadcast_to repeat tile "
           "dropout feature_dropout alpha_dropout feature_alpha_dropout hardswish log_sigmoid floor_divide masked_fill "
           "multiply divide subtract absolute arctan2 isclose special_expit __and__ __or__ __xor__ __iand__ "
           "__ior__ __ixor__ __lshift__ __rshift__ real imag conj resolve_conj polar complex view_as_real "
           "quantize_per_tensor dequantize quantized::add quantized::add_relu quantized::mul quantized::hardswish "
           "_autocast_to_reduced_precision _autocast_to_full_precision"),
       elementwise},
      {OperatorNames("transpose swapaxes swapdims permute movedim moveaxis t mT numpy_T stack"), moves_dimensions},
      {OperatorNames(
           "sum nansum mean nanmean prod var std var_mean std_mean amax amin aminmax max min argmax argmin all any "
           "median mode kthvalue count_nonzero logsumexp norm frobenius_norm linalg_norm linalg_vector_norm softmax "
           "log_softmax _softmax _log_softmax glu cumsum cumprod cummax cummin logcumsumexp diff sort argsort topk "
           "slice narrow select unbind split split_with_sizes chunk tensor_split unsafe_chunk unsafe_split unfold "
           "diagonal cat concat concatenate flip roll repeat_interleave gather take_along_dim scatter scatter_add "
           "cosine_similarity linalg_cross fft_fft fft_ifft fft_rfft fft_irfft fft_fft2 fft_ifft2 fft_rfft2 "
           "fft_irfft2 quantized::cat"),
       along_dimensions, false},
      {OperatorNames(
           "linear stft view_as_complex max_pool1d max_pool1d_with_indices avg_pool1d adaptive_avg_pool1d "
           "adaptive_max_pool1d upsample_nearest1d upsample_linear1d _upsample_nearest_exact1d quantized::linear "
           "quantized::linear_relu mpsrun::packed_linear"),
       over_last_one},
      {OperatorNames("tril triu max_pool2d max_pool2d_with_indices avg_pool2d adaptive_avg_pool2d adaptive_max_pool2d "
                     "upsample_nearest2d upsample_bilinear2d upsample_bicubic2d _upsample_nearest_exact2d "
                     "_upsample_bilinear2d_aa _upsample_bicubic2d_aa _adaptive_avg_pool2d"),
       over_last_two},
      {OperatorNames(
           "max_pool3d max_pool3d_with_indices avg_pool3d adaptive_avg_pool3d adaptive_max_pool3d upsample_nearest3d "
           "upsample_trilinear3d _upsample_nearest_exact3d pixel_shuffle pixel_unshuffle im2col _adaptive_avg_pool3d"),
       over_last_three},
      {OperatorNames("conv1d conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d convolution _convolution "
                     "_convolution_mode"),
       convolves},
      {OperatorNames("layer_norm native_layer_norm rms_norm"), normalizes},
      {OperatorNames("pad constant_pad_nd reflection_pad1d reflection_pad2d reflection_pad3d replication_pad1d "
                     "replication_pad2d replication_pad3d"),
       pads},
      {OperatorNames(
           "group_norm prelu channel_shuffle __interpolate quantized::conv1d quantized::conv2d quantized::conv2d_relu"),
       batch_first},
      {OperatorNames("grid_sampler lstm_cell gru_cell rnn_tanh_cell rnn_relu_cell"), two_batches_first, false},
      {OperatorNames("batch_norm"), batch_norm},
      {OperatorNames("instance_norm"), instance_norm},
      {OperatorNames("embedding mpsrun::packed_embedding"), embedding},
      {OperatorNames("one_hot"), one_hot},
      {OperatorNames("matmul linalg_matmul mm bmm addmm baddbmm"), matrix_product},
      {OperatorNames("scaled_dot_product_attention"), attention},
      {OperatorNames("lstm gru rnn_tanh rnn_relu"), recurrent, false},
      {OperatorNames("_transformer_encoder_layer_fwd _native_multi_head_attention"), fused_transformer, false},
      {OperatorNames("einsum"), einsum},
      {OperatorNames("slice_scatter"), slice_scatter, false},
      {OperatorNames("select_scatter"), select_scatter, false},
      {OperatorNames("index_select"), index_select, false}};
  return all;
}

// With one argument, `where` is `nonzero`.
bool is_elementwise(const Node& node) {
  return is_pointwise(node) || (node.kind() == c10::aten::where && node.inputs().size() == 3);
}

}  // namespace

std::optional<RowRule> row_rule_for(const TrackedCall& call, int64_t count) {
  if (std::ranges::any_of(call.node.schema().arguments(), &c10::Argument::is_out)) return std::nullopt;
  if (call.node.kind() == c10::aten::index) return index_rule(call, count);
  const auto family = std::ranges::find_if(families(), [&](const Family& each) { return each.names.has(call.node); });
  const bool elementwise_by_tag = is_elementwise(call.node);
  if (!elementwise_by_tag && family == families().end()) return std::nullopt;
  RowRule rule{.axes = {}, .broadcasts = elementwise_by_tag || family->broadcasts};
  for (const Operand& operand : call.operands)
    rule.axes.push_back(elementwise_by_tag ? from_end(operand) : family->axes_of(call, operand));
  return rule;
}

bool may_only_reshape(const Node& node) {
  static const OperatorNames names(
      "view _unsafe_view view_as reshape reshape_as flatten unflatten ravel squeeze unsqueeze slice narrow");
  return names.has(node);
}

bool reads_values_of(const Node& node, size_t argument) {
  static const OperatorNames take_metadata(
      "zeros_like ones_like full_like empty_like new_zeros new_ones new_full new_empty _shape_as_tensor requires_grad "
      "element_size is_same_size");
  static const OperatorNames take_metadata_of_other("to type_as view_as reshape_as expand_as");
  if (reads_only_metadata(node) || take_metadata.has(node)) return false;
  return argument == 0 || !take_metadata_of_other.has(node);
}

bool only_passes_values_on(const Node& node) {
  static const OperatorNames names(
      "ListConstruct ListUnpack TupleConstruct TupleUnpack TupleIndex TupleSlice DictConstruct GetAttr SetAttr "
      "__getitem__ "
      "_set_item append extend insert pop slice add list copy reverse clear dict keys values items get update "
      "setdefault "
      "Delete __contains__ __is__ __isnot__ isinstance unchecked_cast _unwrap_optional Enter Exit Print");
  return !is_operator(node) && names.has(node);
}

}  // namespace mpsrun
