// Calls that leave their inputs, results and state on the device.
#include "session/session.h"

#include <ATen/ops/full.h>
#include <ATen/ops/zeros.h>

#include "base/whole_file.h"
#include "device/transfer.h"
#include "graph/import/calling.h"
#include "testing.h"

namespace mpsrun {
namespace {

class Unwatched : public Progress {
 public:
  void enter(Stage /*stage*/, const Findings& /*so_far*/) const override {}
  void log(const std::string& /*line*/) const override {}
};

// Its cache is an input, and its position is state.
std::string summing_model() {
  torch::jit::Module module(c10::QualifiedName("__torch__.Summing"));
  module.register_attribute("training", c10::BoolType::get(), false);
  module.register_buffer("position", at::zeros({1}, at::kLong));
  module.define(R"(
def forward(self, x, cache):
  cache.index_copy_(0, self.position, x)
  self.position.add_(1)
  return cache.sum(0, True) + 1
)");
  return serialize(module, {});
}

TEST_CASE("one call's result feeds the next, and the cache is written where it is, with and without a plan") {
  const TemporaryFolder folder;
  const std::string path = folder.path() / "model.pt";
  write_whole_file(path, summing_model());
  const Unwatched progress;
  Findings findings;
  const std::unique_ptr<Device> device = open_device("mps-emulated", findings);
  const Stack inputs{at::full({1}, 1.0, at::kFloat), at::zeros({4})};
  for (const bool has_plan : {false, true}) {
    LoadedModel model(
        open_model({.path = path, .name = path, .libraries = {}, .method = "forward", .calls = {}}, progress),
        progress);
    Session session(model, freeze_model(model, inputs, *device, Optimization::Auto, progress).program, *device, {},
                    progress);
    if (has_plan) session.plan_for({inputs, std::nullopt});
    Stack uploaded = session.upload(inputs);
    const void* cache_memory = uploaded[1].toTensor().const_data_ptr();
    State state;
    for (int call = 0; call < 4; ++call) uploaded[0] = session.start(uploaded, 0, state);
    session.wait(state);
    CHECK(session.runner().last_call_had_plan() == has_plan);
    CHECK(uploaded[0].toTensor().device() == device->handle());
    CHECK(uploaded[1].toTensor().const_data_ptr() == cache_memory);
    const at::Tensor cache = copy_to_host(uploaded[1]).toTensor();
    CHECK(std::vector(cache.const_data_ptr<float>(), cache.const_data_ptr<float>() + 4) ==
          std::vector<float>{1, 2, 4, 8});
    CHECK(tensors_in(copy_to_host(state.module)).front().item<int64_t>() == 4);
  }
}

}  // namespace
}  // namespace mpsrun
