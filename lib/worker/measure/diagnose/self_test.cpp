#include "measure/diagnose/self_test.h"

#include <torch/csrc/jit/frontend/resolver.h>

#include "base/text.h"
#include "data/tensor/dtype.h"
#include "device/faults/avoidance.h"
#include "device/mps_rules.h"
#include "graph/ir/whole_graph.h"
#include "graph/quantize/packed_layers.h"
#include "graph/runtime/exceptions.h"
#include "graph/runtime/foreign_device.h"
#include "graph/runtime/intercept.h"
#include "graph/runtime/interpreter.h"
#include "measure/compare/compare.h"
#include "measure/compare/precision.h"
#include "measure/diagnose/self_test_cases.h"

namespace mpsrun {
namespace {

// Neither shares a factor with the number of values.
constexpr std::array<int64_t, 2> shuffles{95, 173};

// One of the ways in which each expression is checked.
struct Variant {
  std::string layout;
  Bundling bundling = Bundling::Off;

  std::string name() const { return bundling == Bundling::On ? "bundled primitives" : layout; }
};

// A foreign device gets every tensor in row-major order.
std::vector<Variant> variants_for(const Device& device) {
  if (as_foreign(device) != nullptr) return {{check_layouts().front()}, {check_layouts().front(), Bundling::On}};
  std::vector<Variant> variants;
  for (const char* layout : check_layouts()) variants.push_back({layout});
  return variants;
}

struct Forecast {
  std::optional<at::Tensor> result;  // None if the CPU refuses it too.
  std::string refusal;
};

struct WithOwnOperators : torch::jit::NativeResolver {
  std::shared_ptr<torch::jit::SugaredValue> resolveValue(const std::string& name, torch::jit::GraphFunction& function,
                                                         const torch::jit::SourceRange& place) override {
    const std::string own = packed_linear_kind().ns().toUnqualString();
    return name == own ? std::make_shared<torch::jit::BuiltinModule>(own)
                       : NativeResolver::resolveValue(name, function, place);
  }
};

Program compiled(const std::string& expression) {
  torch::jit::Module module("check");
  module.define(concat("def forward(self, x, y):\n  return ", expression, '\n'), std::make_shared<WithOwnOperators>());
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
    found.result = Interpreter(program, cpu_device()).run(wide, 0).front().value.toTensor();
  } catch (const std::exception&) {
    found.result.reset();
  }
  return found;
}

Stack inputs_on(const Device& device, c10::ScalarType dtype, const std::string& layout) {
  Stack inputs;
  for (const int64_t shuffle : shuffles)
    inputs.emplace_back(laid_out(check_values(dtype, shuffle), layout,
                                 [&](const at::Tensor& tensor) { return device.upload(tensor); }));
  return inputs;
}

// Empty if there is none.
std::string known_hazard_in(const Program& program, const Device& device, c10::ScalarType dtype,
                            const std::string& layout) {
  if (!device.follows_mps_rules()) return {};
  std::string found;
  const auto watch = [&](const Node& node, Stack& stack, torch::jit::Operation& kernel) {
    for (const mps_rules::MetFault& fault : mps_rules::faults_on_any_mac(node.schema(), stack)) {
      if (avoids(device, *fault.rule)) found = fault.circumstance;
    }
    kernel(stack);
  };
  Interpreter(intercepted(program, watch), device).call(inputs_on(device, dtype, layout));
  return found;
}

// A fallback would only check libtorch's CPU against itself.
std::shared_ptr<Interpreter> load_without_fallbacks(const Program& program, const Device& device, Bundling bundling) {
  const ForeignDevice* foreign = as_foreign(device);
  if (foreign == nullptr) return std::make_shared<Interpreter>(program, device);
  return foreign->load(
      program,
      [](const std::vector<Fallback>& fallbacks) { throw Error(ExitCode::FailsOnDevice, fallbacks.front().reason); },
      bundling);
}

void run_check(const Program& program, const Device& device, c10::ScalarType dtype, const Variant& variant,
               const Forecast& foreseen, Disagreement entry, SelfTest& test) {
  const auto disagree = [&](const char* kind, const std::string& message) {
    std::tie(entry.kind, entry.message) = std::pair(kind, message);
    test.disagreements.push_back(entry);
  };
  Leaves outputs;
  try {
    outputs = leaves_of(
        load_without_fallbacks(program, device, variant.bundling)->call(inputs_on(device, dtype, variant.layout)));
    device.synchronize();
  } catch (const std::exception& error) {
    // Only MPS has rules to be held to, and a foreign device its own word.
    const bool has_failed_when_lowered = as_foreign(device) != nullptr && dynamic_cast<const Error*>(&error) == nullptr;
    const bool has_lost_handler = dtype == at::kFloat && std::ranges::count(handler_expressions(), entry.check) > 0;
    if (has_failed_when_lowered || has_lost_handler || (foreseen.refusal.empty() && device.follows_mps_rules())) {
      disagree("refused", explain_exception(error).message);
    } else {
      ++test.refused;
    }
    return;
  }
  const Precision precision = precision_of(program, {check_values(dtype, 1)}, device);
  const LeafComparison result =
      compare_leaf(outputs.front(), foreseen.result, {.precision = precision, .floats_may_differ_in_dtype = true});
  if (result.status != Status::Match && !foreseen.refusal.empty()) {
    ++test.refused;  // It is known to be wrong, and mpsrun avoids it.
  } else if (result.status != Status::Match) {
    const std::string hazard = known_hazard_in(program, device, dtype, variant.layout);
    disagree(hazard.empty() ? "wrong" : "known", hazard.empty() ? result.message : "mpsrun avoids this, for " + hazard);
  } else if (!foreseen.refusal.empty()) {
    disagree("accepted", "it is right, though by mpsrun's rules " + foreseen.refusal);
  } else {
    ++test.agreed;
  }
}

}  // namespace

SelfTest run_self_test(const Device& device, SelfTest test, const std::function<void(const SelfTest&)>& before_check) {
  const PlainKernels plain;
  int64_t position = 0;
  std::vector<const char*> expressions(check_expressions().begin(), check_expressions().end());
  std::ranges::copy(packed_expressions(), std::back_inserter(expressions));
  if (as_foreign(device) != nullptr) std::ranges::copy(handler_expressions(), std::back_inserter(expressions));
  for (const char* expression : expressions) {
    const Program program = compiled(expression);
    for (const c10::ScalarType dtype : {at::kFloat, at::kHalf, at::kBFloat16, at::kLong, at::kInt, at::kBool}) {
      const Forecast foreseen = forecast(program, device, dtype);
      for (const Variant& variant : variants_for(device)) {
        if (!foreseen.result || position++ < test.checks) continue;
        const Disagreement entry{"crash", expression, dtype_name(dtype), variant.name()};
        ++test.checks;
        test.running = entry;
        before_check(test);
        run_check(program, device, dtype, variant, foreseen, entry, test);
        test.running.reset();
      }
    }
  }
  return test;
}

}  // namespace mpsrun
