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

// Its state is `position` and `total`.
std::string model_with(const std::string& forward) {
  torch::jit::Module module(c10::QualifiedName("__torch__.Stateful"));
  module.register_attribute("training", c10::BoolType::get(), false);
  module.register_buffer("position", at::zeros({1}, at::kLong));
  module.register_buffer("total", at::zeros({1 << 15}));
  module.define(forward);
  return serialize(module, {});
}

// On the emulator, once without a plan and once with one.
void for_each_session(const std::string& forward, const Stack& inputs, const std::function<void(Session&)>& use) {
  const TemporaryFolder folder;
  const std::string path = folder.path() / "model.pt";
  write_whole_file(path, model_with(forward));
  const Unwatched progress;
  Findings findings;
  const std::unique_ptr<Device> device = open_device("mps-emulated", findings);
  for (const bool has_plan : {false, true}) {
    LoadedModel model(
        open_model({.path = path, .name = path, .libraries = {}, .method = "forward", .calls = {}}, progress),
        progress);
    Session session(model, freeze_model(model, inputs, *device, Optimization::Auto, progress).program, *device, {},
                    progress);
    if (has_plan) session.plan_for({inputs, std::nullopt});
    use(session);
    CHECK(session.runner().last_call_had_plan() == has_plan);
  }
}

std::vector<float> values_of(const c10::IValue& on_device) {
  const at::Tensor tensor = copy_to_host(on_device).toTensor();
  return {tensor.const_data_ptr<float>(), tensor.const_data_ptr<float>() + tensor.numel()};
}

TEST_CASE("one call's result feeds the next, and the cache is written where it is") {
  const std::string forward = R"(
def forward(self, x, cache):
  cache.index_copy_(0, self.position, x)
  self.position.add_(1)
  return cache.sum(0, True) + 1
)";
  const Stack inputs{at::full({1}, 1.0, at::kFloat), at::zeros({4})};
  for_each_session(forward, inputs, [&](Session& session) {
    Stack uploaded = session.upload(inputs);
    const void* cache_memory = uploaded[1].toTensor().const_data_ptr();
    State state;
    for (int call = 0; call < 4; ++call) uploaded[0] = session.start(uploaded, 0, state);
    session.wait(state);
    CHECK(uploaded[0].toTensor().device() == session.runner().device().handle());
    CHECK(uploaded[1].toTensor().const_data_ptr() == cache_memory);
    CHECK(values_of(uploaded[1]) == std::vector<float>{1, 2, 4, 8});
    CHECK(tensors_in(copy_to_host(state.module)).front().item<int64_t>() == 4);
  });
}

TEST_CASE("a copy of the state that is fed back keeps its value while the state is written") {
  const std::string forward = R"(
def forward(self, x):
  self.total[:1] = x + 1
  self.total[1:2] = x * 10
  return self.total[:1].clone(), self.total[1:2].clone()
)";
  const Stack inputs{at::zeros({1})};
  for_each_session(forward, inputs, [&](Session& session) {
    Stack results = session.upload(inputs);
    State state;
    for (int call = 0; call < 3; ++call)
      results = session.start({results.front()}, 0, state).toTupleRef().elements().vec();
    session.wait(state);
    CHECK(values_of(results[0]) == std::vector<float>{3});
    CHECK(values_of(results[1]) == std::vector<float>{20});
  });
}

}  // namespace
}  // namespace mpsrun
