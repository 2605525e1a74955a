#include "graph/quantize/rounding.h"

#include <ATen/Parallel.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/from_blob.h>
#include <ATen/ops/where.h>

#include <cmath>
#include <limits>

#include "base/open_file.h"
#include "base/unnamed_file.h"
#include "data/tensor/slices.h"

namespace mpsrun {
namespace {

constexpr int64_t largest_8_bit_code = 127;
constexpr int64_t largest_4_bit_code = 15;

// `work` gets a contiguous copy in float32, which it may change, and the first of its rows.
void for_each_slice(const at::Tensor& matrix, const std::function<void(const at::Tensor&, int64_t)>& work) {
  const std::vector<at::Tensor> slices = slices_of(matrix.detach());
  const at::Tensor buffer = at::empty(slices.front().sizes(), at::kFloat);
  int64_t row = 0;
  for (const at::Tensor& slice : slices)
    work(buffer.narrow(0, 0, slice.size(0)).copy_(slice), std::exchange(row, row + slice.size(0)));
}

at::Tensor peaks_of(const at::Tensor& rows) { return rows.amax(1, true).maximum(rows.amin(1, true).neg_()); }

// A scale of 0 makes any code right.
at::Tensor as_divisor(const at::Tensor& scales) { return scales.to(at::kFloat).masked_fill(scales.eq(0), 1); }

// `codes` are whole numbers from 0 to 15.
void join_pairs(const at::Tensor& codes, const at::Tensor& bytes) {
  const auto* values = codes.const_data_ptr<float>();
  auto* pairs = bytes.data_ptr<uint8_t>();
  at::parallel_for(0, bytes.numel(), values_for_a_thread, [values, pairs](int64_t first, int64_t end) {
    for (int64_t i = first; i < end; ++i) pairs[i] = static_cast<uint8_t>(values[2 * i] + (16 * values[(2 * i) + 1]));
  });
}

at::Tensor mapped_copy(const at::Tensor& tensor) {
  Descriptor file = make_unnamed_file();
  append_to_unnamed_file(file, {static_cast<const char*>(tensor.const_data_ptr()), tensor.nbytes()});
  const std::shared_ptr<char> memory = OpenFile(std::move(file)).map();
  if (!memory) throw std::bad_alloc();
  return at::from_blob(memory.get(), tensor.sizes(), [memory](void* /*start*/) {}, tensor.options());
}

}  // namespace

PackedWeight in_8_bits(const at::Tensor& matrix) {
  PackedWeight packed{at::empty(matrix.sizes(), at::kChar), at::empty({matrix.size(0), 1}, matrix.scalar_type())};
  // Below the normal numbers of float16, a scale could be rounded down by much, and would clip the peak.
  const double spacing = matrix.scalar_type() == at::kHalf ? std::numeric_limits<at::Half>::denorm_min() : at::Half(0);
  for_each_slice(matrix, [&](const at::Tensor& rows, int64_t first) {
    const at::Tensor scales = packed.scales.narrow(0, first, rows.size(0));
    scales.copy_(peaks_of(rows).div_(largest_8_bit_code).add_(spacing / 2));
    rows.div_(as_divisor(scales)).round_().clamp_(-largest_8_bit_code, largest_8_bit_code);
    packed.codes.narrow(0, first, rows.size(0)).copy_(rows);
  });
  return packed;
}

// Zero and the largest magnitude of each group stay exact. That costs a model less than the least squared error does.
PackedWeight in_4_bits(const at::Tensor& matrix, int64_t group_size) {
  const auto one_for_each_group = [&] {
    return at::empty({matrix.size(0), matrix.size(1) / group_size}, matrix.scalar_type());
  };
  PackedWeight packed{at::empty({matrix.size(0), matrix.size(1) / 2}, at::kByte), one_for_each_group(),
                      one_for_each_group(), 4};
  for_each_slice(matrix, [&](const at::Tensor& rows, int64_t first) {
    const PackedWeight part = packed.map([&](const at::Tensor& all) { return all.narrow(0, first, rows.size(0)); });
    const at::Tensor groups = rows.view({-1, group_size});
    const at::Tensor lowest = groups.amin(1, true);
    const at::Tensor highest = groups.amax(1, true);
    const at::Tensor peak = at::where(highest.ge(lowest.neg()), highest, lowest);
    const at::Tensor steps_to_zero = peak.abs().mul_(largest_4_bit_code).div_(highest.sub(lowest)).round_();
    const at::Tensor scales = part.scales.view({-1, 1}).copy_(peak.neg().div_(steps_to_zero).nan_to_num_(0));
    part.offsets.view({-1, 1}).copy_(peak);
    join_pairs(groups.sub_(peak).div_(as_divisor(scales)).round_().clamp_(0, largest_4_bit_code), part.codes);
  });
  return packed;
}

double crest_factor(const at::Tensor& matrix) {
  double peaks = 0;
  double values = 0;
  for_each_slice(matrix, [&](const at::Tensor& rows, int64_t /*first*/) {
    peaks += peaks_of(rows).square_().sum().item<double>();
    values += rows.square_().sum().item<double>();
  });
  return std::sqrt(peaks * static_cast<double>(matrix.size(1)) / values);
}

std::optional<PackedWeight> in_halves_of_bytes(const PackedWeight& weight) {
  constexpr int lowest = -8;
  if (weight.codes.scalar_type() != at::kChar || weight.group_size() % 2 != 0 ||
      weight.codes.min().item<int>() < lowest || weight.codes.max().item<int>() > lowest + largest_4_bit_code)
    return std::nullopt;
  const at::Tensor shift = weight.scales.mul(lowest);
  PackedWeight packed{at::empty({weight.rows(), weight.columns() / 2}, at::kByte), weight.scales,
                      weight.offsets.defined() ? shift.add(weight.offsets) : shift, 4};
  for_each_slice(weight.codes, [&](const at::Tensor& rows, int64_t first) {
    join_pairs(rows.sub_(lowest), packed.codes.narrow(0, first, rows.size(0)));
  });
  return packed;
}

PackedWeight in_temporary_file(const PackedWeight& weight) { return weight.map(mapped_copy); }

}  // namespace mpsrun
