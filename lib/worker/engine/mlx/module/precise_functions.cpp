#include "engine/mlx/module/precise_functions.h"

namespace mpsrun::lowering {
namespace {

// MLX fuses nothing across it, and it copies nothing.
Arrays behind_barrier(const Arrays& arrays) { return mx::depends(arrays, {}); }

Array unfused(Array (*function)(const Array&, const Array&, mx::StreamOrDevice), const Array& a, const Array& b) {
  const mx::Dtype dtype = mx::promote_types(a.dtype(), b.dtype());
  const Arrays operands = behind_barrier(mx::broadcast_arrays({mx::astype(a, dtype), mx::astype(b, dtype)}));
  return behind_barrier({function(operands[0], operands[1], {})}).front();
}

}  // namespace

Array precise_power(const Array& base, const Array& exponent) { return unfused(mx::power, base, exponent); }

Array precise_remainder(const Array& a, const Array& b) { return unfused(mx::remainder, a, b); }

Array precise_logaddexp(const Array& a, const Array& b) { return unfused(mx::logaddexp, a, b); }

Array precise_erfinv(const Array& x) { return behind_barrier({mx::erfinv(behind_barrier({x}).front())}).front(); }

// The quotient cancels what the sum has rounded away.
Array precise_log1p(const Array& x) {
  const Array one(1, x.dtype());
  const Array sum = one + x;
  return mx::where(sum == one || mx::isposinf(sum), x, mx::log(sum) * (x / (sum - one)));
}

}  // namespace mpsrun::lowering
