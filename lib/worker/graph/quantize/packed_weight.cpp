#include "graph/quantize/packed_weight.h"

#include <ATen/Parallel.h>
#include <ATen/ops/from_blob.h>
#include <ATen/ops/stack.h>

#include "device/rule_conditions.h"

namespace mpsrun {
namespace {

template <class Code>
void widen_bytes(const Code* __restrict codes, int64_t count, float scale, float offset, float* __restrict values) {
  for (int64_t i = 0; i < count; ++i) values[i] = (static_cast<float>(codes[i]) * scale) + offset;
}

void widen_halves_of_bytes(const uint8_t* __restrict codes, int64_t count, float scale, float offset,
                           float* __restrict values) {
  for (int64_t i = 0; i < count; ++i) {
    values[2 * i] = (static_cast<float>(codes[i] & 15U) * scale) + offset;
    values[(2 * i) + 1] = (static_cast<float>(codes[i] >> 4U) * scale) + offset;
  }
}

}  // namespace

bool PackedWeight::suits_int8_kernel() const {
  return codes.scalar_type() == at::kChar && scales.size(1) == 1 && !offsets.defined() &&
         columns() % mps_rules::int8_kernel_tile == 0 && rows() >= mps_rules::int8_kernel_tile;
}

PackedWeight PackedWeight::map(const std::function<at::Tensor(const at::Tensor&)>& change) const {
  return {change(codes), change(scales), offsets.defined() ? change(offsets) : offsets, bits};
}

std::vector<PackedWeight> PackedWeight::slices(int64_t values) const {
  const int64_t step = std::max<int64_t>(values / columns(), 1);
  if (step >= rows()) return {*this};
  std::vector<PackedWeight> parts;
  for (int64_t row = 0; row < rows(); row += step)
    parts.push_back(map([&](const at::Tensor& tensor) { return tensor.slice(0, row, row + step); }));
  return parts;
}

void require_consistent(const PackedWeight& weight) {
  const auto& [codes, scales, offsets, bits] = weight;
  const bool are_codes =
      (codes.scalar_type() == at::kByte && (bits == 4 || bits == 8)) || (codes.scalar_type() == at::kChar && bits == 8);
  TORCH_CHECK(are_codes && codes.dim() == 2 && codes.numel() > 0 && scales.dim() == 2 && scales.numel() > 0 &&
                  scales.is_floating_point() && scales.size(0) == codes.size(0) &&
                  codes.size(1) % scales.size(1) == 0 && (!offsets.defined() || offsets.sizes() == scales.sizes()),
              "the tensors of a quantized weight do not fit each other");
}

at::Tensor widened(const PackedWeight& weight) {
  const at::Tensor& bytes = weight.codes;
  const at::Tensor codes =
      weight.bits == 8 ? bytes : at::stack({bytes.bitwise_and(15), bytes.bitwise_right_shift(4)}, -1).flatten(-2);
  at::Tensor groups =
      codes.to(weight.scales.scalar_type()).unflatten(-1, {weight.scales.size(-1), weight.group_size()});
  const at::Tensor scales = weight.scales.unsqueeze(-1);
  // In half precision, addcmul rounds only once.
  groups = weight.offsets.defined() ? weight.offsets.unsqueeze(-1).addcmul(groups, scales) : groups.mul_(scales);
  return groups.flatten(-2);
}

// ATen's operators would pass over the values five times.
at::Tensor widened_on_cpu(const PackedWeight& weight) {
  thread_local std::vector<float> buffer;
  buffer.resize(std::max<size_t>(buffer.size(), weight.rows() * weight.columns()));
  const PackedWeight plain = weight.map([](const at::Tensor& tensor) {
    return (tensor.is_floating_point() ? tensor.to(at::kFloat) : tensor).contiguous();
  });
  float* values = buffer.data();
  const auto* codes = static_cast<const uint8_t*>(plain.codes.const_data_ptr());
  const auto* scales = plain.scales.const_data_ptr<float>();
  const float* offsets = plain.offsets.defined() ? plain.offsets.const_data_ptr<float>() : nullptr;
  const bool is_signed = plain.codes.scalar_type() == at::kChar;
  const int64_t size = plain.group_size();
  const int64_t bytes = size * plain.bits / 8;
  at::parallel_for(0, plain.scales.numel(), values_for_a_thread / size, [&](int64_t first, int64_t end) {
    for (int64_t group = first; group < end; ++group) {
      const uint8_t* own = codes + (group * bytes);
      const float offset = offsets != nullptr ? offsets[group] : 0;
      if (bytes < size) {
        widen_halves_of_bytes(own, bytes, scales[group], offset, values + (group * size));
      } else if (is_signed) {
        widen_bytes(reinterpret_cast<const int8_t*>(own), bytes, scales[group], offset, values + (group * size));
      } else {
        widen_bytes(own, bytes, scales[group], offset, values + (group * size));
      }
    }
  });
  return at::from_blob(values, {weight.rows(), weight.columns()});
}

}  // namespace mpsrun
