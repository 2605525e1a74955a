#include "jobs/doctor/self_test.h"

#include "base/text.h"
#include "device/mps_rules.h"
#include "formats/dtype.h"
#include "jobs/doctor/checks.h"
#include "measure/compare.h"
#include "measure/precision.h"
#include "model/source.h"
#include "model/whole_graph.h"
#include "passes/executable.h"
#include "passes/intercept.h"

namespace mpsrun {
namespace {

// Neither shares a factor with the number of values.
constexpr std::array<int64_t, 2> shuffles{95, 173};

struct Forecast {
  std::optional<at::Tensor> result;  // None if the CPU refuses it too.
  std::string refusal;
};

Program compiled(const std::string& expression) {
  torch::jit::Module module("check");
  module.define(concat("def forward(self, x, y):\n  return ", expression, '\n'));
  return {whole_graph(module, "forward"), module};
}

std::string broken_rule(const Node& node, const Stack& arguments) {
  if (mps_rules::missing_kernel(node.schema())) return op_name(node) + " has no MPS kernel";
  return mps_rules::broken_limit(node.schema(), arguments).value_or("");
}

// The rules see the dtype itself. The result is in float32 for half, in which the CPU lacks kernels or rounds too.
Forecast forecast(const Program& program, const Device& device, c10::ScalarType dtype) {
  const Stack inputs{check_values(dtype, shuffles[0]), check_values(dtype, shuffles[1])};
  Forecast found;
  try {
    run_intercepted(program, cpu_device(), inputs, 0,
                    [&](const Node& node, Stack& stack, torch::jit::Operation& kernel) {
                      if (found.refusal.empty() && device.follows_mps_rules()) found.refusal = broken_rule(node, stack);
                      kernel(stack);
                      for (const at::Tensor& result : tensors_in(stack)) {
                        if (!device.holds(result)) found.refusal = "it has no " + dtype_name(result.scalar_type());
                      }
                    });
    const Stack wide = map_tensors(
        inputs, [](const at::Tensor& tensor) { return tensor.is_floating_point() ? tensor.to(at::kFloat) : tensor; });
    found.result = Executable(program, cpu_device()).run(wide, 0).front().value.toTensor();
  } catch (const std::exception&) {
    found.result.reset();
  }
  return found;
}

void run_check(const Program& program, const Device& device, c10::ScalarType dtype, const Forecast& foreseen,
               Disagreement entry, SelfTest& test) {
  const auto disagree = [&](const char* kind, const std::string& message) {
    std::tie(entry.kind, entry.message) = std::pair(kind, message);
    test.disagreements.push_back(entry);
  };
  Leaves outputs;
  try {
    Stack inputs;
    for (const int64_t shuffle : shuffles)
      inputs.emplace_back(laid_out(check_values(dtype, shuffle), entry.layout,
                                   [&](const at::Tensor& tensor) { return device.upload(tensor); }));
    outputs = leaves_of(Executable(program, device).call(inputs));
  } catch (const std::exception& error) {
    // Only MPS has rules to be held to.
    if (foreseen.refusal.empty() && device.follows_mps_rules()) {
      disagree("refused", explain_exception(error).message);
    } else {
      ++test.refused;
    }
    return;
  }
  const Precision precision = precision_of(program, {check_values(dtype, 1)}, device);
  const LeafComparison result =
      compare_leaf(outputs.front(), foreseen.result, {.precision = precision, .floats_may_differ_in_dtype = true});
  if (result.status != Status::Match) {
    disagree("wrong", result.message + (foreseen.refusal.empty() ? "" : "; mpsrun avoids this call"));
  } else if (!foreseen.refusal.empty()) {
    disagree("accepted", "it is right, though by mpsrun's rules " + foreseen.refusal);
  } else {
    ++test.agreed;
  }
}

}  // namespace

void run_self_test(const Device& device, SelfTest& test, const Progress& progress) {
  int64_t position = 0;
  for (const char* expression : check_expressions()) {
    const Program program = compiled(expression);
    for (const c10::ScalarType dtype : {at::kFloat, at::kHalf, at::kBFloat16, at::kLong, at::kInt, at::kBool}) {
      const Forecast foreseen = forecast(program, device, dtype);
      for (const char* layout : check_layouts()) {
        if (!foreseen.result || position++ < test.checks) continue;
        const Disagreement entry{"crash", expression, dtype_name(dtype), layout};
        ++test.checks;
        test.running = entry;
        progress.enter(Stage::Device);
        run_check(program, device, dtype, foreseen, entry, test);
        test.running.reset();
      }
    }
  }
}

}  // namespace mpsrun
