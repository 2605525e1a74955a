#include "graph/adapt/equivalents.h"

#include <torch/csrc/jit/ir/constants.h>
#include <torch/csrc/jit/passes/constant_propagation.h>

#include "base/text.h"
#include "data/tensor/nested.h"
#include "graph/adapt/placement/left_behind.h"
#include "graph/adapt/support/policy.h"
#include "graph/ir/dead_code.h"
#include "graph/ir/hidden_aliases.h"
#include "graph/ir/source_lines.h"

namespace mpsrun {
namespace {

// Mask type 1 is a padding mask, with one row a sequence. The fused kernels treat every nonzero entry as masked.
constexpr std::string_view attention = R"(
def attend(query: Tensor, key: Tensor, value: Tensor, heads: int, in_weight: Tensor, in_bias: Tensor,
           out_weight: Tensor, out_bias: Tensor, mask: Optional[Tensor], mask_type: Optional[int]):
    q_weight, k_weight, v_weight = in_weight.chunk(3)
    q_bias, k_bias, v_bias = in_bias.chunk(3)
    q = torch.linear(query, q_weight, q_bias).unflatten(2, [heads, -1]).transpose(1, 2)
    k = torch.linear(key, k_weight, k_bias).unflatten(2, [heads, -1]).transpose(1, 2)
    v = torch.linear(value, v_weight, v_bias).unflatten(2, [heads, -1]).transpose(1, 2)
    scores = torch.matmul(q * (q.size(3) ** -0.5), k.transpose(2, 3))
    if mask is not None:
        masked = mask != 0
        if masked.dim() == 2 and (mask_type is None or mask_type == 1):
            masked = masked.unsqueeze(1).unsqueeze(1)
        scores = scores.masked_fill(masked, float("-inf"))
    weights = scores.softmax(3)
    return torch.linear(torch.matmul(weights, v).transpose(1, 2).flatten(2), out_weight, out_bias), weights
)";

constexpr std::string_view multi_head_attention = R"(
def call(query: Tensor, key: Tensor, value: Tensor, width: int, heads: int, in_weight: Tensor, in_bias: Tensor,
         out_weight: Tensor, out_bias: Tensor, mask: Optional[Tensor], need_weights: bool, average: bool,
         mask_type: Optional[int]):
    result, weights = attend(query, key, value, heads, in_weight, in_bias, out_weight, out_bias, mask, mask_type)
    return result, weights.mean(1) if average else weights
)";

constexpr std::string_view encoder_layer = R"(
def call(x: Tensor, width: int, heads: int, in_weight: Tensor, in_bias: Tensor, out_weight: Tensor, out_bias: Tensor,
         use_gelu: bool, norm_first: bool, eps: float, gain1: Tensor, shift1: Tensor, gain2: Tensor, shift2: Tensor,
         up_weight: Tensor, up_bias: Tensor, down_weight: Tensor, down_bias: Tensor, mask: Optional[Tensor],
         mask_type: Optional[int]):
    y = torch.layer_norm(x, [width], gain1, shift1, eps) if norm_first else x
    x = x + attend(y, y, y, heads, in_weight, in_bias, out_weight, out_bias, mask, mask_type)[0]
    if not norm_first:
        x = torch.layer_norm(x, [width], gain1, shift1, eps)
    y = torch.linear(torch.layer_norm(x, [width], gain2, shift2, eps) if norm_first else x, up_weight, up_bias)
    x = x + torch.linear(torch.gelu(y) if use_gelu else y.relu(), down_weight, down_bias)
    return x if norm_first else torch.layer_norm(x, [width], gain2, shift2, eps)
)";

const std::map<std::string, std::string>& onednn_equivalents() {
  static const std::map<std::string, std::string> sources{{"aten::to_mkldnn", R"(
def call(x: Tensor, dtype: Optional[int]):
    return x.clone() if dtype is None else x.to(dtype, copy=True)
)"},
                                                          {"aten::mkldnn_linear", R"(
def call(x: Tensor, weight: Tensor, bias: Optional[Tensor]):
    return torch.linear(x, weight, bias)
)"},
                                                          {"aten::mkldnn_convolution", R"(
def call(x: Tensor, weight: Tensor, bias: Optional[Tensor], padding: List[int], stride: List[int],
         dilation: List[int], groups: int):
    return torch.convolution(x, weight, bias, stride, padding, dilation, False, [0], groups)
)"}};
  return sources;
}

std::optional<std::string> transformer_equivalent(const Node& node) {
  if (op_name(node) == "aten::_transformer_encoder_layer_fwd") return concat(attention, encoder_layer);
  if (op_name(node) != "aten::_native_multi_head_attention") return std::nullopt;
  // Without need_weights the second result is undefined, which TorchScript cannot write.
  const bool defined =
      !node.output(1)->hasUses() || torch::jit::constant_as<bool>(named_input(node, "need_weights")) == true;
  return defined ? std::optional(concat(attention, multi_head_attention)) : std::nullopt;
}

void replace(Node& node, const std::string& source) {
  Graph& graph = *node.owningGraph();
  const torch::jit::WithInsertPoint before(&node);
  Value* result = insert_script(graph, source, node.inputs(), &node);
  const std::vector<Value*> results = node.outputs().size() == 1 ? std::vector{result} : result->node()->inputs().vec();
  for (Value* old : node.outputs()) old->replaceAllUsesWith(results[old->offset()]);
  node.destroy();
}

}  // namespace

Program with_equivalents(const Program& program, const Device& device, Findings& findings) {
  if (!device.needs_placement()) return program;
  Program changed = program.copy();
  const std::vector<Node*> nodes = all_nodes(*changed.graph);
  // The fused layers also take nested tensors, and the equivalents do not.
  const bool unfuse = device.follows_mps_rules() && std::ranges::none_of(nodes, [](const Node* node) {
                        return op_name(*node) == "aten::_nested_tensor_from_mask";
                      });
  bool replaced = false;
  for (Node* node : nodes) {
    const std::string op = op_name(*node);
    const bool onednn = onednn_equivalents().contains(op);
    std::optional<std::string> source = unfuse ? transformer_equivalent(*node) : std::nullopt;
    if (onednn) source = onednn_equivalents().at(op);
    if (!source) continue;
    add_once(findings,
             {FindingKind::Equivalent, Severity::Repaired,
              concat(op, " was replaced by plain operators that ", device.type(), " has"), where_of(*node), op,
              onednn ? "In Python, export the model without to_mkldnn and optimize_for_inference." : fast_path_remedy});
    replace(*node, *source);
    replaced = true;
  }
  if (!replaced) return program;
  changed.self = map_tensors(changed.self._ivalue(), [](const at::Tensor& tensor) {
                   return tensor.is_mkldnn() ? tensor.to_dense() : tensor;
                 }).toObject();
  if (find_hidden_write(*changed.graph) == nullptr) torch::jit::ConstantPropagationImmutableTypes(changed.graph);
  remove_dead_code(changed.graph);
  return changed;
}

}  // namespace mpsrun
