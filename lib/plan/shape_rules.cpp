#include "plan/shape_rules.h"

#include "base/text.h"
#include "formats/nested.h"

namespace mpsrun {
namespace {

class Names {
 public:
  explicit Names(std::string_view names) {
    for (const std::string& name : split(names, ' ')) names_.insert(name);
  }

  // An in-place operator counts as its plain form.
  bool has(const Node& node) const {
    std::string name = node.kind().toUnqualString();
    if (name.ends_with('_') && !name.ends_with("__")) name.pop_back();
    return (node.kind().is_aten() || node.kind().is_prim()) && names_.contains(name);
  }

 private:
  std::set<std::string> names_;
};

bool is_number(const c10::IValue& value, double number) {
  return (value.isInt() || value.isDouble()) && value.toScalar().toDouble() == number;
}

// Where one of these takes a tensor for a number, that tensor's value decides a shape.
bool takes_size_as_tensor(const Node& node) {
  return node.kind() == c10::aten::narrow && node.schema().overload_name() == "Tensor";
}

}  // namespace

bool reads_only_form(const Node& node) {
  static const Names readers(
      "size dim numel len is_floating_point is_complex dtype device layout is_cpu is_cuda is_mps is_nested is_sparse "
      "is_quantized shape");
  return readers.has(node);
}

bool has_foreseeable_shapes(const Node& node, c10::ArrayRef<c10::IValue> arguments) {
  static const Names foreseeable(
      "ListConstruct ListUnpack TupleConstruct TupleUnpack TupleIndex DictConstruct __getitem__ unchecked_cast "
      "view reshape flatten unflatten squeeze unsqueeze transpose permute t expand expand_as view_as reshape_as slice "
      "select "
      "narrow split split_with_sizes chunk unbind movedim unfold contiguous clone detach to type_as cpu copy fill zero "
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
      "__and__ __or__ __xor__ floor_divide zeros_like ones_like full_like new_zeros new_ones new_full lstm gru");
  if (node.kind() == c10::aten::index) {
    // A mask selects as many rows as it has true values.
    return std::ranges::all_of(tensors_in(arguments.back()),
                               [](const at::Tensor& index) { return index.scalar_type() == at::kLong; });
  }
  if (node.kind() == c10::aten::where) return arguments.size() == 3;
  // A packed sequence's lengths are a tensor.
  if (is_operator(node) && (takes_size_as_tensor(node) || named_input(node, "batch_sizes"))) return false;
  return foreseeable.has(node) || (is_operator(node) && is_pointwise(node));
}

bool is_identity(const Node& node, c10::ArrayRef<c10::IValue> arguments, const c10::IValue& result) {
  static const Names keep_values(
      "to type_as contiguous clone detach view reshape flatten squeeze expand expand_as view_as reshape_as slice "
      "narrow repeat");
  static const Names scale("mul div");
  static const Names shift("add sub");
  if (arguments.empty() || !arguments[0].isTensor() || !result.isTensor()) return false;
  const at::Tensor& before = arguments[0].toTensor();
  const at::Tensor& after = result.toTensor();
  if (before.sizes() != after.sizes() || !before.options().type_equal(after.options()) ||
      before.device() != after.device())
    return false;
  if (keep_values.has(node)) return before.strides() == after.strides() || after.is_alias_of(before);
  if (node.kind() == c10::aten::dropout) return after.is_same(before);
  return arguments.size() > 1 &&
         ((scale.has(node) && !named_input(node, "rounding_mode") && is_number(arguments[1], 1)) ||
          (shift.has(node) && is_number(arguments[1], 0)));
}

}  // namespace mpsrun
