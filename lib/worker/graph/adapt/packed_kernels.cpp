#include "graph/adapt/packed_kernels.h"

#include <torch/csrc/jit/ir/constants.h>

#include "base/text.h"
#include "base/wording.h"
#include "graph/ir/dead_code.h"
#include "graph/ir/deferred_weights.h"
#include "graph/ir/operator_kinds.h"
#include "graph/quantize/packed_layers.h"
#include "graph/runtime/foreign_device.h"

namespace mpsrun {
namespace {

constexpr std::array<int64_t, 3> group_sizes_of_mlx{128, 64, 32};

bool suits_mlx(const PackedWeight& weight) {
  return weight.codes.scalar_type() == at::kByte && weight.offsets.defined() &&
         std::ranges::count(group_sizes_of_mlx, weight.group_size()) > 0;
}

at::Tensor for_each_group(const at::Tensor& numbers, int64_t groups) {
  const at::Tensor repeated = numbers.expand({-1, groups});
  if (!is_large_weight(repeated.contiguous())) return repeated.contiguous();
  return deferred(repeated, numbers.scalar_type(), "repeated",
                  [](const at::Tensor& source) { return source.contiguous(); });
}

// The same values, with codes from 0 up. A row's scale serves each of its groups.
std::optional<PackedWeight> for_mlx(const PackedWeight& weight) {
  constexpr int sign_bit = 128;
  const auto* const size = std::ranges::find_if(group_sizes_of_mlx, [&](int64_t each) {
    return weight.scales.size(1) == 1 ? weight.columns() % each == 0 : weight.group_size() == each;
  });
  if (suits_mlx(weight) || size == group_sizes_of_mlx.end()) return std::nullopt;
  const bool is_signed = weight.codes.scalar_type() == at::kChar;
  const at::Tensor scales = materialized(weight.scales);
  const at::Tensor offsets = scales.mul(is_signed ? -sign_bit : 0);
  if (weight.offsets.defined()) offsets.add_(materialized(weight.offsets));
  const auto shift = [](const at::Tensor& codes) { return codes.view(at::kByte).bitwise_xor(sign_bit); };
  const int64_t groups = weight.columns() / *size;
  return PackedWeight{is_signed ? deferred(weight.codes, at::kByte, "from 0 up", shift) : weight.codes,
                      for_each_group(scales, groups), for_each_group(offsets, groups), weight.bits};
}

void convert_for_mlx(Graph& graph) {
  std::map<std::string, std::optional<PackedWeight>> converted;  // Tied weights stay tied.
  for (Node* node : all_nodes(graph)) {
    const std::optional<PackedWeight> weight = packed_weight_of(*node);
    if (!weight) continue;
    const std::string key = concat(identity_of_weight(weight->codes), node->input(3), node->input(4));
    if (!converted.contains(key)) converted[key] = for_mlx(*weight);
    const std::optional<PackedWeight>& suited = converted.at(key);
    if (!suited) continue;
    const torch::jit::WithInsertPoint before(node);
    const auto [codes, scales, offsets] = weight_inputs_of(*node);
    node->replaceInput(codes, graph.insertConstant(suited->codes));
    node->replaceInput(scales, graph.insertConstant(suited->scales));
    node->replaceInput(offsets, graph.insertConstant(suited->offsets));
  }
}

void note_widened_weights(const Program& program, const Device& device, Findings& findings) {
  const bool is_mlx = as_foreign(device) != nullptr;
  const auto is_widened = [&](const Node* node) {
    const std::optional<PackedWeight> weight = packed_weight_of(*node, &program.self);
    if (!weight || is_embedding(*node)) return false;
    return is_mlx ? !suits_mlx(*weight) : device.is_cpu() || !weight->suits_int8_kernel();
  };
  const auto count = std::ranges::count_if(all_nodes(*program.graph), is_widened);
  if (count == 0) return;
  findings.push_back(
      {.kind = FindingKind::NoQuantizedKernel,
       .message = concat(device.label(), " has no fast kernel for ", count_of(count, "quantized layer"),
                         ", and widens one weight at a time"),
       .hint = device.needs_placement() ? "That saves memory, and costs time. MLX has kernels for 4 bits." : ""});
}

}  // namespace

Program with_packed_kernels(const Program& program, const Device& device, Findings& findings) {
  if (std::ranges::none_of(all_nodes(*program.graph), [](const Node* node) { return is_packed_layer(*node); }))
    return program;
  Program changed = program.copy();
  if (as_foreign(device) != nullptr) convert_for_mlx(*changed.graph);
  remove_dead_code(changed.graph);
  note_widened_weights(changed, device, findings);
  return changed;
}

}  // namespace mpsrun
