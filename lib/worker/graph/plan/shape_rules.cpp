#include "graph/plan/shape_rules.h"

#include "data/tensor/nested.h"
#include "graph/ir/operator_kinds.h"
#include "graph/ir/program.h"
#include "graph/plan/rewriting.h"

namespace mpsrun {
namespace {

bool is_number(const c10::IValue& value, double number) {
  return (value.isInt() || value.isDouble()) && value.toScalar().toDouble() == number;
}

// Where one of these takes a tensor for a number, that tensor's value decides a shape.
bool takes_size_as_tensor(const Node& node) {
  return node.kind() == c10::aten::narrow && node.schema().overload_name() == "Tensor";
}

}  // namespace

bool has_foreseeable_shapes(const Node& node, c10::ArrayRef<c10::IValue> arguments) {
  static const OperatorNames foreseeable(
      "ListConstruct ListUnpack TupleConstruct TupleUnpack TupleIndex DictConstruct __getitem__ unchecked_cast "
      "view reshape flatten unflatten squeeze unsqueeze transpose permute t expand expand_as view_as reshape_as slice "
      "select mT numpy_T "
      "narrow alias as_strided split split_with_sizes chunk unbind movedim unfold contiguous clone detach to type_as "
      "cpu copy fill zero index_copy index_put index_add index_fill scatter_add slice_scatter select_scatter "
      "cat concat stack repeat tile roll flip pad constant_pad_nd tril triu pixel_shuffle pixel_unshuffle "
      "channel_shuffle "
      "_convolution convolution conv1d conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d "
      "_convolution_mode "
      "linear matmul mm bmm addmm baddbmm einsum scaled_dot_product_attention embedding gather index_select scatter "
      "batch_norm layer_norm group_norm instance_norm rms_norm _weight_norm softmax log_softmax dropout "
      "feature_dropout "
      "max_pool1d max_pool2d max_pool3d avg_pool1d avg_pool2d avg_pool3d adaptive_avg_pool1d adaptive_avg_pool2d "
      "adaptive_avg_pool3d adaptive_max_pool1d adaptive_max_pool2d upsample_nearest1d upsample_nearest2d "
      "upsample_nearest3d "
      "upsample_linear1d upsample_bilinear2d upsample_bicubic2d upsample_trilinear3d grid_sampler "
      "sum mean var std prod amax amin max min argmax argmin all any cumsum logsumexp norm linalg_vector_norm topk "
      "sort "
      "relu relu6 gelu glu silu mish elu prelu leaky_relu hardswish hardsigmoid hardtanh softplus masked_fill rsub "
      "__and__ __or__ __xor__ floor_divide zeros_like ones_like full_like new_zeros new_ones new_full lstm gru "
      "lstm_cell gru_cell native_group_norm _softmax _log_softmax");
  if (node.kind() == c10::aten::index) {
    // A mask selects as many rows as it has true values.
    return std::ranges::all_of(tensors_in(arguments.back()),
                               [](const at::Tensor& index) { return index.scalar_type() == at::kLong; });
  }
  if (node.kind() == c10::aten::where) return arguments.size() == 3;
  if (node.kind() == c10::aten::repeat_interleave) return arguments.size() == 4 && arguments[1].isInt();
  // A packed sequence's lengths are a tensor.
  if (is_operator(node) && (takes_size_as_tensor(node) || named_input(node, "batch_sizes"))) return false;
  return foreseeable.has(node) || is_packed_layer(node) || (is_operator(node) && is_pointwise(node));
}

bool reads_layout(const Node* node) {
  static const OperatorNames readers(
      "stride sym_stride storage_offset sym_storage_offset is_contiguous is_set_to dim_order as_strided "
      "as_strided_copy as_strided_scatter _reshape_alias data_ptr id");
  if (node->kind() == c10::aten::__is__ || node->kind() == c10::aten::__isnot__)
    return std::ranges::all_of(node->inputs(), is_tensor);
  // Random numbers fill a tensor in the order of its memory. Outside blocks, the check of a plan sees that.
  if (node->isNondeterministic() && op_name(*node).ends_with("_like"))
    return node->owningBlock() != node->owningGraph()->block();
  return readers.has(*node);
}

bool depends_on_layout(const std::shared_ptr<Graph>& graph) {
  static const OperatorNames view_or_copy("reshape reshape_as flatten ravel contiguous");
  const std::set<const Value*> written = written_in_call(graph);
  return std::ranges::any_of(all_nodes(*graph), [&](const Node* node) {
    if (reads_layout(node)) return true;
    if (!view_or_copy.has(*node) || !written.contains(node->output())) return false;
    // Whether the write reaches the source is up to its strides.
    const Value* source = node->input(0);
    return source->uses().size() > 1 || !makes_new_tensors(*source->node());
  });
}

void drop_idle_restrides(Graph& graph) {
  for (Node* node : top_nodes(graph)) {
    if (!is_plain(node, c10::aten::as_strided) || !is_plain(node->input(0)->node(), c10::aten::mean) ||
        !node->input(3)->mustBeNone())
      continue;
    const Sizes sizes = fixed_sizes(node->output());
    const auto stride_of = [](const Value* value, size_t dimension) {
      return value->type()->expectRef<c10::TensorType>().strides()[dimension];
    };
    bool is_idle = sizes_of(node->input(0)) == sizes;
    for (size_t i = 0; is_idle && i < sizes.size(); ++i)
      is_idle = sizes[i] == 1 ||
                (stride_of(node->output(), i) && stride_of(node->output(), i) == stride_of(node->input(0), i));
    if (!is_idle) continue;
    node->output()->replaceAllUsesWith(node->input(0));
    node->destroy();
  }
}

bool is_identity(const Node& node, c10::ArrayRef<c10::IValue> arguments, const c10::IValue& result) {
  static const OperatorNames keep_values(
      "to type_as contiguous clone detach alias view reshape flatten squeeze expand expand_as view_as reshape_as slice "
      "narrow repeat");
  static const OperatorNames scale("mul div");
  static const OperatorNames shift("add sub");
  if (arguments.empty() || !arguments[0].isTensor() || !result.isTensor()) return false;
  const at::Tensor& before = arguments[0].toTensor();
  const at::Tensor& after = result.toTensor();
  if (before.sizes() != after.sizes() || !before.options().type_equal(after.options()) ||
      before.device() != after.device())
    return false;
  if (keep_values.has(node)) return before.strides() == after.strides() || after.is_alias_of(before);
  if (node.kind() == c10::aten::pad || node.kind() == c10::aten::constant_pad_nd)
    return std::ranges::all_of(arguments[1].toIntVector(), [](int64_t amount) { return amount == 0; });
  if (node.kind() == c10::aten::dropout) return after.is_same(before);
  if (arguments.size() < 2 || before.is_complex()) return false;
  // -0.0 + 0 is +0.0, and 1 / x tells them apart.
  if (shift.has(node)) return !before.is_floating_point() && is_number(arguments[1], 0);
  return scale.has(node) && !named_input(node, "rounding_mode") && is_number(arguments[1], 1);
}

}  // namespace mpsrun
