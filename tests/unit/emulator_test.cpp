#include <ATen/ops/adaptive_avg_pool2d.h>
#include <ATen/ops/add.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/conv2d.h>
#include <ATen/ops/conv_transpose3d.h>
#include <ATen/ops/linear.h>
#include <ATen/ops/ones.h>
#include <ATen/ops/pdist.h>
#include <ATen/ops/scaled_dot_product_attention.h>
#include <torch/version.h>

#include "device/backends.h"
#include "testing.h"

namespace mpsrun {
namespace {

at::Tensor ones(at::IntArrayRef shape, c10::ScalarType dtype = at::kFloat) {
  return open_emulated_mps()->upload(at::ones(shape, dtype));
}

doctest::Contains says(const char* text) { return doctest::Contains(text); }

TEST_CASE("before PyTorch 2.16, a mask of the lowest float closes a row of attention") {
  const auto attend = [](float mask) {
    const at::Tensor x = ones({1, 1, 2, 2});
    return at::scaled_dot_product_attention(x, x, x, ones({2, 2}).mul(mask)).cpu();
  };
  CHECK(attend(-2e38F).eq(1).all().item<bool>());
  CHECK(attend(std::numeric_limits<float>::lowest()).eq(1).all().item<bool>() == (TORCH_VERSION_MINOR >= 16));
}

TEST_CASE("the emulator refuses what MPS refuses") {
  CHECK_THROWS_WITH(ones({2}).to(at::kDouble), says("no float64"));
  CHECK_THROWS_WITH(ones({2}, at::kLong).mul(at::ones({}, at::kDouble)), says("no float64"));
  CHECK_THROWS_WITH(ones({2}).mode(), says("'aten::mode' is not currently implemented for the MPS device"));
  CHECK_THROWS_WITH(at::pdist(ones({2, 2})), says("_pdist_forward"));
  const auto pool_unevenly = [] { return at::adaptive_avg_pool2d(ones({1, 1, 5, 5}), {3, 3}); };
  if (TORCH_VERSION_MINOR < 16) {
    CHECK_THROWS_WITH(pool_unevenly(), says("sizes that divide"));
  } else {
    CHECK_NOTHROW(pool_unevenly());
  }
  CHECK_THROWS_WITH(at::linear(ones({2, 2}, at::kLong), ones({2, 2}, at::kLong)), says("no int64"));
  CHECK_THROWS_WITH(at::conv2d(ones({1, 1, 2, 2}, at::kLong), ones({1, 1, 1, 1}, at::kLong)), says("no int64"));
  CHECK_THROWS_WITH(at::conv_transpose3d(ones({1, 1, 2, 2, 2}, at::kHalf), ones({1, 1, 1, 1, 1}, at::kHalf)),
                    says("conv_transpose3d"));
  CHECK_THROWS_WITH(ones({1}).reshape(std::vector<int64_t>(17, 1)), says("17 dimensions"));
}

TEST_CASE("the emulator refuses a stray CPU tensor, but not a CPU scalar in arithmetic") {
  CHECK_THROWS_WITH(ones({2}).add(at::ones({2})), says("same device"));
  CHECK_THROWS_WITH(at::cat({ones({2}), at::ones({2})}), says("is on the CPU"));
  CHECK_THROWS_WITH(at::ones({2}).add_(ones({2})), says("same device"));
  CHECK(ones({2}).mul(at::ones({}, at::kDouble)).cpu().equal(at::ones({2})));
}

TEST_CASE("views, in-place and out= operators keep their storage on the emulator") {
  const at::Tensor base = ones({2, 3});
  base.t().select(0, 1).mul_(5);
  CHECK(base.cpu().sum(0).equal(at::arange(3).eq(1).mul(8.0).add(2)));

  at::Tensor out = ones({0});
  at::add_out(out, base, base);
  CHECK_FALSE(out.is_cpu());
  CHECK(out.cpu().equal(base.cpu().mul(2)));
}

}  // namespace
}  // namespace mpsrun
