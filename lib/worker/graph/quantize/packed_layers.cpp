#include "graph/quantize/packed_layers.h"

#include <ATen/ops/_weight_int8pack_mm.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/embedding.h>
#include <ATen/ops/linear.h>
#include <ATen/ops/mm.h>
#include <torch/csrc/jit/ir/constants.h>
#include <torch/library.h>

#include "base/text.h"
#include "data/tensor/slices.h"
#include "device/rule_conditions.h"
#include "graph/ir/operator_kinds.h"

namespace mpsrun {
namespace {

using OptionalTensor = std::optional<at::Tensor>;

constexpr size_t bits_input = 5;

// A head with its whole vocabulary would take more memory than the model saves.
constexpr int64_t most_widened_values = int64_t{1} << 21U;

// With up to this many rows, the CPU gains from a slice that stays in its cache.
constexpr int64_t few_rows = 64;

at::Tensor side_by_side(const std::vector<at::Tensor>& parts) {
  return parts.size() == 1 ? parts.front() : at::cat(parts, 1);
}

// libtorch's own kernels for the CPU are many times slower than this.
at::Tensor product_on_cpu(const at::Tensor& rows, const PackedWeight& weight) {
  const at::Tensor wide = rows.to(at::kFloat);
  at::Tensor product = wide.new_empty({rows.size(0), weight.rows()});
  int64_t column = 0;
  for (const PackedWeight& part : weight.slices(rows.size(0) <= few_rows ? elements_in_a_slice : most_widened_values)) {
    at::Tensor columns = product.narrow(1, std::exchange(column, column + part.rows()), part.rows());
    at::mm_out(columns, wide, widened_on_cpu(part).t());
  }
  return product;
}

at::Tensor product_after_widening(const at::Tensor& rows, const PackedWeight& weight) {
  std::vector<at::Tensor> parts;
  for (const PackedWeight& part : weight.slices(most_widened_values)) parts.push_back(at::linear(rows, widened(part)));
  return side_by_side(parts);
}

// The kernel takes whole tiles, so the last few words of a vocabulary are widened.
at::Tensor product_by_int8_kernel(const at::Tensor& rows, const PackedWeight& weight) {
  const int64_t tiled = weight.rows() - (weight.rows() % mps_rules::int8_kernel_tile);
  const PackedWeight first = weight.map([&](const at::Tensor& all) { return all.slice(0, 0, tiled).contiguous(); });
  std::vector parts{at::_weight_int8pack_mm(rows.contiguous(), first.codes, first.scales.view(-1)).to(rows.dtype())};
  if (tiled < weight.rows())
    parts.push_back(
        product_after_widening(rows, weight.map([&](const at::Tensor& all) { return all.slice(0, tiled); })));
  return side_by_side(parts);
}

at::Tensor product_of(const at::Tensor& rows, const PackedWeight& weight) {
  if (rows.is_meta() || rows.numel() == 0) return rows.new_empty({rows.size(0), weight.rows()});
  if (rows.requires_grad() && at::GradMode::is_enabled()) return product_after_widening(rows, weight);
  if (rows.is_cpu() && weight.codes.is_cpu()) return product_on_cpu(rows, weight);
  return weight.suits_int8_kernel() ? product_by_int8_kernel(rows, weight) : product_after_widening(rows, weight);
}

at::Tensor packed_linear(const at::Tensor& input, const at::Tensor& codes, const OptionalTensor& bias,
                         const at::Tensor& scales, const OptionalTensor& offsets, int64_t bits) {
  const PackedWeight weight{codes, scales, offsets.value_or(at::Tensor()), bits};
  require_consistent(weight);
  TORCH_CHECK(input.dim() > 0 && input.size(-1) == weight.columns(), "a linear layer of ", weight.columns(),
              " features cannot take the shape ", input.sizes());
  TORCH_CHECK(input.dtype() == scales.dtype(), "a linear layer's input and weight must have the same dtype, but got ",
              input.scalar_type(), " and ", scales.scalar_type());
  std::vector<int64_t> sizes = input.sizes().vec();
  sizes.back() = weight.rows();
  const at::Tensor product = product_of(input.reshape({-1, weight.columns()}), weight).view(sizes);
  if (bias && bias->defined() && !product.is_meta()) product.add_(*bias);
  return product.to(input.scalar_type());
}

at::Tensor packed_embedding(const at::Tensor& codes, const at::Tensor& indices, int64_t /*padding_idx*/,
                            const at::Tensor& scales, const OptionalTensor& offsets, int64_t bits) {
  const PackedWeight weight{codes, scales, offsets.value_or(at::Tensor()), bits};
  require_consistent(weight);
  if (!codes.is_meta())
    return widened(weight.map([&](const at::Tensor& table) { return at::embedding(table, indices); }));
  std::vector<int64_t> sizes = indices.sizes().vec();
  sizes.push_back(weight.columns());
  return scales.new_empty(sizes);
}

c10::Symbol registered_kind(const char* name) {
  static const torch::Library operators = [] {
    torch::Library library(torch::Library::DEF, "mpsrun", std::nullopt, __FILE__, __LINE__);
    library.def(
        "packed_linear(Tensor input, Tensor weight, Tensor? bias, Tensor scales, Tensor? offsets, int bits) -> Tensor",
        packed_linear);
    library.def(
        "packed_embedding(Tensor weight, Tensor indices, int padding_idx, Tensor scales, Tensor? offsets, int bits) -> "
        "Tensor",
        packed_embedding);
    return library;
  }();
  return c10::Symbol::fromQualString(name);
}

// In the form that weight_reader knows.
std::string plain_source_of(const Node& layer) {
  const bool has_offsets = !layer.input(4)->mustBeNone();
  const bool is_linear = layer.kind() == packed_linear_kind();
  const bool has_4_bits = torch::jit::constant_as<int64_t>(layer.input(bits_input)) == 4;
  const std::string groups = concat(has_4_bits ? "torch.stack([codes & 15, codes >> 4], 2)" : "codes",
                                    ".reshape(scales.size(0), scales.size(1), -1).to(scales.dtype)");
  const std::string weight = has_offsets ? concat("offsets.unsqueeze(2).addcmul(", groups, ", scales.unsqueeze(2))")
                                         : concat('(', groups, " * scales.unsqueeze(2))");
  return concat("def call(", is_linear ? "x, codes, bias: Optional[Tensor]" : "codes, indices, padding: int",
                ", scales, offsets: ", has_offsets ? "Tensor" : "Optional[Tensor]", "):\n  weight = ", weight,
                ".flatten(1)\n  return ",
                is_linear ? "torch.linear(x, weight, bias)\n" : "torch.embedding(weight, indices, padding)\n");
}

}  // namespace

c10::Symbol packed_linear_kind() { return registered_kind("mpsrun::packed_linear"); }
c10::Symbol packed_embedding_kind() { return registered_kind("mpsrun::packed_embedding"); }

std::array<size_t, 3> weight_inputs_of(const Node& layer) { return {is_embedding(layer) ? 0U : 1U, 3, 4}; }

std::optional<PackedWeight> packed_weight_of(const Node& node, const torch::jit::Module* self) {
  if (!is_packed_layer(node)) return std::nullopt;
  std::vector<at::Tensor> tensors;
  for (const size_t i : weight_inputs_of(node)) {
    const auto known = self != nullptr ? static_value(node.input(i), *self) : torch::jit::toIValue(node.input(i));
    if (!known) return std::nullopt;
    tensors.push_back(known->isTensor() ? known->toTensor() : at::Tensor());
  }
  return PackedWeight{tensors[0], tensors[1], tensors[2],
                      torch::jit::constant_as<int64_t>(node.input(bits_input)).value_or(0)};
}

void spell_out_packed_layers(Graph& graph) {
  for (Node* node : all_nodes(graph)) {
    if (!is_packed_layer(*node)) continue;
    const torch::jit::WithInsertPoint before(node);
    node->output()->replaceAllUsesWith(
        insert_script(graph, plain_source_of(*node), node->inputs().slice(0, bits_input), node));
    node->destroy();
  }
}

}  // namespace mpsrun
