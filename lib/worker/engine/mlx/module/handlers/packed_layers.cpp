// Linear layers and embeddings with weights in 8 or 4 bits.
#include "engine/mlx/module/devices.h"
#include "engine/mlx/module/handlers.h"
#include "engine/mlx/module/products.h"

namespace mpsrun::lowering {
namespace {

struct Packed {
  Array codes;
  Array scales;
  std::optional<Array> offsets;
  int bits;

  int columns() const { return codes.shape(-1) * 8 / bits; }
  int group_size() const { return columns() / scales.shape(-1); }
};

Packed packed_weight(Call& call, mx::Dtype dtype) {
  return {call.array("weight"), call.array("scales", dtype), call.optional_array("offsets", dtype),
          call.integer("bits")};
}

// Between the two reshapes, it fuses into one kernel. The result has the dimensions of a group last.
Array widened_weight(Call& call, const Packed& weight) {
  mx::Shape shape = weight.scales.shape();
  shape.insert(shape.end(), {-1, 1});
  const auto for_group = [&](const Array& numbers) { return mx::astype(mx::reshape(numbers, shape), mx::float32); };
  Array codes = mx::reshape(weight.codes, shape);
  if (weight.bits == 4) {
    const Array shifts = call.constants().table(Ints{0, 4}, {2}, mx::uint8);
    codes = mx::bitwise_and(mx::right_shift(codes, shifts), call.scalar(15, mx::uint8));
  }
  const Array scaled = mx::astype(codes, mx::float32) * for_group(weight.scales);
  return mx::astype(weight.offsets ? scaled + for_group(*weight.offsets) : scaled, weight.scales.dtype());
}

bool suits_cuda(const Packed& weight, const Array& x) {
  if (weight.columns() % 64 != 0) return false;
  // Its kernel for one group in a row rounds float32 to TF32, and is wrong in halves for 100 outputs, say.
  if (weight.group_size() == weight.columns()) return false;
  if (weight.scales.dtype() != mx::float32) return true;
  // The tiles of more rows need more shared memory than MLX asks for, and their kernel does not start.
  return weight.group_size() < 128 || x.size() <= size_t{16} * weight.columns();
}

bool has_quantized_product(const Packed& weight, const Array& x, Target target) {
  const int size = weight.group_size();
  return weight.codes.dtype() == mx::uint8 && (size == 32 || size == 64 || size == 128) &&
         (!is_cuda(target) || suits_cuda(weight, x));
}

Array packed_linear(Call& call) {
  // On a CPU, MLX would sum the products in half precision.
  const mx::Dtype dtype = call.target().is_gpu ? call.dtype() : call.wide_dtype();
  const Array x = call.array("self", dtype);
  const std::optional<Array> bias = call.optional_array("bias", dtype);
  Packed weight = packed_weight(call, dtype);
  if (!weight.offsets || !has_quantized_product(weight, x, call.target())) {
    // Or the widened weight would be a constant, and be kept.
    weight.codes = mx::depends({weight.codes}, {x}).front();
    return linear(x, mx::reshape(widened_weight(call, weight), {-1, weight.columns()}), bias);
  }
  const Array words = call.converted(call.tensor("weight"), mx::uint8, "words",
                                     [](const Array& bytes) { return mx::view(bytes, mx::uint32); });
  const Array product =
      mx::quantized_matmul(x, words, weight.scales, weight.offsets, true, weight.group_size(), weight.bits);
  return bias ? product + *bias : product;
}

Array packed_embedding(Call& call) {
  call.ignore({"padding_idx"});
  const Packed table = packed_weight(call, call.dtype());
  const Array indices = call.bounded(call.array("indices"), 0, table.codes.shape(0) - 1);
  const auto rows_of = [&](const Array& all) { return mx::take(all, indices, 0); };
  return widened_weight(call, {rows_of(table.codes), rows_of(table.scales),
                               table.offsets ? std::optional(rows_of(*table.offsets)) : std::nullopt, table.bits});
}

}  // namespace

void add_packed_layers(Handlers& handlers) {
  handlers.add("mpsrun::packed_linear", packed_linear);
  handlers.add("mpsrun::packed_embedding", packed_embedding);
}

}  // namespace mpsrun::lowering
