// Matrix products. MLX has none for integers, and says so in the dry run.
#include "engine/mlx/module/products.h"

#include <mlx/einsum.h>

#include "engine/mlx/module/handlers.h"
#include "engine/mlx/module/layer.h"
#include "engine/mlx/module/long_sums.h"

namespace mpsrun::lowering {
namespace {

Array operand(Call& call, std::string_view name) {
  refuse_unless(is_floating(call.dtype()), "MLX multiplies no matrices of integers");
  return call.array(name, call.dtype());
}

// With a beta of 0, not even the NaN of `self` counts.
Handler product_and_sum(const char* left, const char* right) {
  return [left, right](Call& call) -> Results {
    const Array self = operand(call, "self");
    const auto alpha = static_cast<float>(call.number("alpha"));
    const auto beta = static_cast<float>(call.number("beta"));
    refuse_unless(alpha != 0, "its product counts for nothing");
    if (alpha == 1 && beta == 1) return product_plus(self, operand(call, left), operand(call, right));
    const Array product = mx::matmul(operand(call, left), operand(call, right)) * call.scalar(alpha);
    return beta == 0 ? product : product + self * call.scalar(beta);
  };
}

Handler product_with(const char* right) {
  return [right](Call& call) {
    // Every BLAS loses digits here, and each loses others.
    constexpr int most_terms = 1 << 20;
    const Array left = operand(call, "self");
    refuse_unless(left.shape(-1) <= most_terms, "MLX would round a sum of that many terms otherwise");
    return mx::matmul(left, operand(call, right));
  };
}

Array einsum(Call& call) {
  refuse_unless(is_floating(call.dtype()), "MLX multiplies no matrices of integers");
  call.ignore({"path"});
  Arrays operands;
  for (const std::optional<Tensor>& tensor : call.tensors("tensors"))
    operands.push_back(call.array(item_of(tensor), call.dtype()));
  const size_t results = element_count(call.operation().results.front());
  refuse_unless(std::ranges::none_of(operands, [&](const Array& x) { return is_long_sum(call, x.size() / results); }),
                "MLX would round a sum of that many terms too much");
  std::string equation = call.text("equation");
  std::erase(equation, ' ');
  return mx::einsum(equation, operands);
}

}  // namespace

void add_products(Handlers& handlers) {
  handlers.add("linear", [](Call& call) { return layer(call, operand(call, "self"), operand(call, "weight")); });
  handlers.add("matmul", product_with("other"));
  handlers.add("mm bmm", product_with("mat2"));
  handlers.add("mv", product_with("vec"));
  handlers.add("dot", product_with("tensor"));
  handlers.add("addmm", product_and_sum("mat1", "mat2"));
  handlers.add("addmv", product_and_sum("mat", "vec"));
  handlers.add("baddbmm", product_and_sum("batch1", "batch2"));
  handlers.add("outer", [](Call& call) { return mx::outer(call.wide("self"), call.wide("vec2")); });
  handlers.add("einsum", einsum);
}

}  // namespace mpsrun::lowering
