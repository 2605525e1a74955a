// A device's one copy of each weight.
#include "graph/runtime/weight_store.h"

#include <ATen/ops/full.h>

#include "testing.h"

namespace mpsrun {
namespace {

at::Tensor weight_of(double value) { return at::full({64, 64}, value, at::kFloat); }

std::unique_ptr<Device> emulated_device() {
  Findings findings;
  return open_device("mps-emulated", findings);
}

TEST_CASE("a weight is uploaded once, and a later one at its address is not taken for it") {
  const std::unique_ptr<Device> device = emulated_device();
  WeightStore store(*device);
  for (int value = 1; value <= 20; ++value) {
    const at::Tensor weight = weight_of(value);
    const at::Tensor uploaded = store.on_device(weight);
    CHECK(uploaded.is_same(store.on_device(weight)));
    CHECK(uploaded.cpu().equal(weight_of(value)));
  }
  store.release_unused();
  CHECK(store.bytes() == 0);
}

TEST_CASE("stacked weights become views of their stack, and keep their values") {
  const std::unique_ptr<Device> device = emulated_device();
  WeightStore store(*device);
  const std::vector parts{store.on_device(weight_of(1)), store.on_device(weight_of(2))};
  const at::Tensor whole = store.stacked(parts);
  CHECK(parts[0].is_alias_of(whole));
  CHECK(parts[1].is_alias_of(whole));
  CHECK(parts[1].cpu().equal(weight_of(2)));
  CHECK(store.stacked(parts).is_alias_of(whole));
  CHECK(store.stacked({parts[1], parts[0]}).cpu().narrow(0, 0, 64).equal(weight_of(2)));
  CHECK(whole.cpu().narrow(0, 0, 64).equal(weight_of(1)));
}

}  // namespace
}  // namespace mpsrun
