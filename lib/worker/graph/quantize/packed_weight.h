// A matrix in 8 or 4 bits: weight = code * scale + offset, with one scale and one offset for each group of a row.
#pragma once

#include <ATen/core/Tensor.h>

namespace mpsrun {

// Fewer are not worth starting one for.
inline constexpr int64_t values_for_a_thread = 32768;

struct PackedWeight {
  at::Tensor codes;      // int8 or uint8, with a row for each output. Of two 4-bit codes, the first is the low one.
  at::Tensor scales;     // Rows x groups, in the dtype of the weight.
  at::Tensor offsets{};  // Like the scales. Undefined for zeros.
  int64_t bits = 8;

  int64_t rows() const { return codes.size(0); }
  int64_t columns() const { return codes.size(-1) * 8 / bits; }
  int64_t group_size() const { return columns() / scales.size(-1); }

  // Once its scales and offsets are cast to that dtype, if any.
  size_t bytes(std::optional<c10::ScalarType> dtype) const {
    const size_t numbers = scales.numel() * (offsets.defined() ? 2 : 1);
    return codes.nbytes() + (numbers * c10::elementSize(dtype.value_or(scales.scalar_type())));
  }

  // Whether `_weight_int8pack_mm` takes its rows, 32 at a time.
  bool suits_int8_kernel() const;

  // With each of its tensors changed alike.
  PackedWeight map(const std::function<at::Tensor(const at::Tensor&)>& change) const;

  // Views of consecutive rows, each with about this many values.
  std::vector<PackedWeight> slices(int64_t values) const;
};

// Throws unless its tensors fit each other.
void require_consistent(const PackedWeight& weight);

// On its own device. Its tensors may have further dimensions in front.
at::Tensor widened(const PackedWeight& weight);

// In float32, and good until this thread asks for the next one.
at::Tensor widened_on_cpu(const PackedWeight& weight);

}  // namespace mpsrun
