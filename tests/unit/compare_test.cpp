#include "measure/compare/compare.h"

#include <ATen/ops/full.h>
#include <ATen/ops/tensor.h>

#include "testing.h"

namespace mpsrun {
namespace {

at::Tensor floats(std::initializer_list<float> values) { return at::tensor(at::ArrayRef(values)); }

bool matches(const c10::IValue& actual, const c10::IValue& wanted, c10::ScalarType precision = at::kFloat) {
  return compare_leaf({"output", actual}, wanted, {Precision::of(precision)}).status == Status::Match;
}

TEST_CASE("zeros do not pass for tiny values") {
  CHECK_FALSE(matches(floats({0, 0}), floats({1e-9F, -2e-9F})));
  CHECK(matches(floats({1.0001e-9F, 1e-14F}), floats({1e-9F, 0})));
}

TEST_CASE("the tolerance follows the precision") {
  CHECK_FALSE(matches(floats({1.01F}), floats({1})));
  CHECK(matches(floats({1.01F}), floats({1}), at::kHalf));
  CHECK_FALSE(matches(floats({1.1F}), floats({1}), at::kHalf));
  CHECK_FALSE(matches(1.000001, 1.0, at::kDouble));
}

TEST_CASE("a mask's huge entries hide no error in the rest") {
  CHECK_FALSE(matches(floats({-1e9F, -1e9F, 2}), floats({-1e9F, -1e9F, 1})));
  CHECK_FALSE(matches(floats({-3e38F, 2}), floats({-3e38F, 1})));
  CHECK(matches(floats({-20000.5F, -30000, 0.5F}), floats({-20000, -30000.5F, 0})));
}

TEST_CASE("NaN and infinity must be in the same places") {
  CHECK(matches(floats({NAN, INFINITY}), floats({NAN, INFINITY})));
  CHECK_FALSE(matches(floats({NAN, 1}), floats({1, NAN})));
  CHECK_FALSE(matches(floats({-INFINITY}), floats({INFINITY})));
  CHECK_FALSE(matches(floats({3e38F}), floats({INFINITY})));
}

TEST_CASE("integers, shapes, dtypes and plain values are exact") {
  constexpr int64_t large = int64_t{1} << 60;
  CHECK_FALSE(matches(at::full({1}, large + 1, at::kLong), at::full({1}, large, at::kLong)));
  CHECK_FALSE(matches(floats({1}), floats({1}).reshape({1, 1})));
  CHECK_FALSE(matches(floats({1}).to(at::kHalf), floats({1})));
  CHECK_FALSE(matches("1", 1));
  CHECK_FALSE(matches(true, false));
  CHECK(matches(c10::IValue(), c10::IValue()));
}

}  // namespace
}  // namespace mpsrun
