// Sums, means, extremes and norms over dimensions, and running sums.
#include <cmath>
#include <numeric>

#include "engine/mlx/module/handlers.h"
#include "engine/mlx/module/long_sums.h"
#include "engine/mlx/module/precise_functions.h"

namespace mpsrun::lowering {
namespace {

// Over these axes, which it keeps.
using Reduction = std::function<Array(Call&, const Array&, const Ints&)>;

// No dimensions stand for all.
Ints reduced_axes(Call& call) {
  call.ignore({"keepdim"});
  const int rank = std::max(static_cast<int>(call.tensor("self").shape.size()), 1);
  Ints axes = call.integers("dim");
  if (axes.empty()) {
    axes.resize(rank);
    std::iota(axes.begin(), axes.end(), 0);
  }
  for (int& axis : axes) axis = axis_in(axis, rank);
  return axes;
}

Results reduce(Call& call, mx::Dtype dtype, const Reduction& reduction) {
  const Tensor& input = call.tensor("self");
  Ints axes = reduced_axes(call);
  if (!call.is_channels_last(input)) return reduction(call, with_a_dimension(call, dtype), axes);
  const int rank = static_cast<int>(input.shape.size());
  for (int& axis : axes) axis = axis == 1 ? rank - 1 : std::max(axis - 1, 0);
  return channels_last_result(reduction(call, call.channels_last(input, dtype), axes));
}

Handler reducing(const Reduction& reduction) {
  return [reduction](Call& call) { return reduce(call, call.wide_dtype(), reduction); };
}

Handler reducing_twice(const Reduction& first, const Reduction& second) {
  return [first, second](Call& call) {
    const Array x = with_a_dimension(call, call.wide_dtype());
    const Ints axes = reduced_axes(call);
    return Arrays{first(call, x, axes), second(call, x, axes)};
  };
}

Array largest_over(Call& /*call*/, const Array& x, const Ints& axes) { return mx::max(x, axes, true); }

Array least_over(Call& /*call*/, const Array& x, const Ints& axes) { return mx::min(x, axes, true); }

double count_over(const Array& x, const Ints& axes) {
  double count = 1;
  for (const int axis : axes) count *= x.shape(axis);
  return count;
}

Array variance_over(Call& call, const Array& x, const Ints& axes) {
  const double correction = call.number_or("correction", call.number_or("unbiased", 1));
  const Array squares = mx::square(x - mean_over(call, x, axes));
  return sum_over(call, squares, axes) / call.scalar(std::max(count_over(x, axes) - correction, 0.0));
}

Array deviation_over(Call& call, const Array& x, const Ints& axes) { return mx::sqrt(variance_over(call, x, axes)); }

Array cosine_similarity(Call& call) {
  const Arrays both = mx::broadcast_arrays({mx::atleast_1d(call.wide("x1")), mx::atleast_1d(call.wide("x2"))});
  const int axis = axis_in(call.integer("dim"), both[0].ndim());
  const auto unit = [&](const Array& x) {
    return x / mx::maximum(mx::sqrt(sum_over(call, mx::square(x), {axis})), call.wide("eps"));
  };
  return sum_over(call, unit(both[0]) * unit(both[1]), {axis});
}

Array norm_over(Call& call, const Array& x, const Ints& axes) {
  const double order = call.number_or("ord", call.number_or("p", 2));
  if (order == 2) return mx::sqrt(sum_over(call, mx::square(x), axes));
  if (order == 1) return sum_over(call, mx::abs(x), axes);
  if (order == 0) return sum_over(call, x != call.scalar(0), axes);
  if (std::isinf(order)) return order > 0 ? mx::max(mx::abs(x), axes, true) : mx::min(mx::abs(x), axes, true);
  return precise_power(sum_over(call, precise_power(mx::abs(x), call.scalar(order)), axes), call.scalar(1 / order));
}

Array log_of_summed_exponentials(Call& call, const Array& x, const Ints& axes) {
  const Array largest = mx::max(x, axes, true);
  const Array shift = mx::where(mx::isinf(largest), call.scalar(0), largest);
  return mx::log(sum_over(call, mx::exp(x - shift), axes)) + shift;
}

// To `any` and `all`, an empty list is no dimension.
Handler testing_with(Array (*test)(const Array&, const Ints&, bool, mx::StreamOrDevice)) {
  return [test](Call& call) {
    refuse_unless(!call.has("dim") || !call.integers("dim").empty(), "it has an empty list of dimensions");
    return reduce(call, mx::bool_,
                  [&](Call& /*call*/, const Array& x, const Ints& axes) { return test(x, axes, true, {}); });
  };
}

}  // namespace

Array mean_over(Call& call, const Array& x, const Ints& axes) {
  return sum_over(call, x, axes) / call.scalar(count_over(x, axes));
}

bool is_mean(Call& call, const Array& array) {
  if (maker_of(array) != "Divide") return false;
  const Array& sum = array.inputs()[0];
  const Array& divisor = array.inputs()[1];
  if (maker_of(sum) != "Sum" || maker_of(divisor) != "Broadcast") return false;
  const size_t count = sum.inputs()[0].size() / sum.size();
  return divisor.inputs()[0].id() == call.scalar(static_cast<double>(count)).id();
}

void add_reductions(Handlers& handlers) {
  handlers.add("sum", reducing(sum_over));
  handlers.add("prod",
               reducing([](Call& /*call*/, const Array& x, const Ints& axes) { return mx::prod(x, axes, true); }));
  handlers.add("amax", reducing(largest_over));
  handlers.add("amin", reducing(least_over));
  handlers.add("aminmax", reducing_twice(least_over, largest_over));
  handlers.add("mean", reducing(mean_over));
  handlers.add("var", reducing(variance_over));
  handlers.add("std", reducing(deviation_over));
  handlers.add("var_mean", reducing_twice(variance_over, mean_over));
  handlers.add("std_mean", reducing_twice(deviation_over, mean_over));
  handlers.add("cosine_similarity", cosine_similarity);
  handlers.add("norm linalg_vector_norm frobenius_norm", reducing(norm_over));
  handlers.add("logsumexp", reducing(log_of_summed_exponentials));
  handlers.add("any", testing_with(mx::any));
  handlers.add("all", testing_with(mx::all));
  handlers.add("cumsum", [](Call& call) {
    return running_sum(call, with_a_dimension(call, call.wide_dtype()), call.axis("dim"));
  });
  handlers.add("cumprod",
               [](Call& call) { return mx::cumprod(with_a_dimension(call, call.wide_dtype()), call.axis("dim")); });
}

}  // namespace mpsrun::lowering
