// Replay, on a stand-in for CUDA's graphs: it runs the recorded operators again, on the very same tensors.
#include "engine/libtorch/replay.h"

#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/full.h>
#include <ATen/record_function.h>
#include <c10/core/InferenceMode.h>
#include <c10/util/ScopeExit.h>

#include "base/text.h"
#include "graph/ir/whole_graph.h"
#include "testing.h"

namespace mpsrun {
namespace {

struct RecordedOperator {
  c10::OperatorName name;
  Stack arguments;
  Stack results{};
};

std::vector<RecordedOperator> recorded_operators;
int depth = 0;

std::unique_ptr<at::ObserverContext> start_operator(const at::RecordFunction& call) {
  if (depth++ == 0)
    recorded_operators.push_back(
        {call.operator_name().value_or(c10::OperatorName("", "")), Stack(call.inputs().begin(), call.inputs().end())});
  return nullptr;
}

void end_operator(const at::RecordFunction& call, at::ObserverContext* /*context*/) {
  if (--depth == 0) recorded_operators.back().results = call.outputs();
}

class OperatorReplay : public Replay {
 public:
  void run() override {
    const c10::InferenceMode inference;
    for (const RecordedOperator& op : operators_) {
      Stack stack = op.arguments;
      c10::Dispatcher::singleton()
          .findSchemaOrThrow(op.name.name.c_str(), op.name.overload_name.c_str())
          .callBoxed(stack);
      if (!stack.back().isAliasOf(op.results.back())) op.results.back().toTensor().copy_(stack.back().toTensor());
    }
  }

 private:
  std::vector<RecordedOperator> operators_ = std::exchange(recorded_operators, {});
};

class RecordingCpu : public Device {
 public:
  RecordingCpu() : Device(c10::Device(at::kCPU), {"cpu", "a recorder"}) {}

  std::unique_ptr<Replay> record(const std::function<void()>& work) const override {
    work();
    const at::CallbackHandle handle =
        at::addThreadLocalCallback(at::RecordFunctionCallback(start_operator, end_operator)
                                       .needsInputs(true)
                                       .needsOutputs(true)
                                       .scopes({at::RecordScope::FUNCTION}));
    const auto stop = c10::make_scope_exit([&] { at::removeCallback(handle); });
    work();
    return std::make_unique<OperatorReplay>();
  }
};

Stack input_of(double value) { return {at::full({1}, value, at::kFloat)}; }

// The state is `a` and `b`, which start as 1 and 2.
std::shared_ptr<Executable> replay_of(const std::string& body) {
  static const RecordingCpu device;
  torch::jit::Module module("Test");
  module.register_attribute("a", c10::TensorType::get(), input_of(1).front());
  module.register_attribute("b", c10::TensorType::get(), input_of(2).front());
  module.define("def forward(self, x):\n  " + replace_all(body, "; ", "\n  ") + '\n');
  return record_replay(std::make_shared<Interpreter>(Program{whole_graph(module, "forward"), module}, device),
                       input_of(0));
}

std::vector<double> results_of(Executable& executable, const std::vector<double>& inputs) {
  std::vector<double> results(inputs.size());
  std::ranges::transform(inputs, results.begin(), [&](double input) {
    return executable.call(executable.upload(input_of(input))).toTensor().item<double>();
  });
  return results;
}

TEST_CASE("a replay carries the state from call to call, and returns to the saved one") {
  for (const char* update : {"self.a.add_(x)", "self.a = self.a + x"}) {
    const auto replay = replay_of(concat("y = self.a * self.b; ", update, "; return y"));
    REQUIRE(replay != nullptr);
    CHECK(results_of(*replay, {10, 100, 0}) == std::vector<double>{2, 22, 222});
    replay->reset_state();
    CHECK(results_of(*replay, {5, 0}) == std::vector<double>{2, 12});
  }
}

TEST_CASE("there is no replay if the next state lies in a buffer that is filled before it is read") {
  CHECK(replay_of("y = self.a + x; self.a = x; return y") == nullptr);
  CHECK(replay_of("y = self.a; self.a = self.b; self.b = y; return y + x") == nullptr);
}

}  // namespace
}  // namespace mpsrun
