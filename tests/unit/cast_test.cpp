// Casting a program to another floating dtype.
#include <ATen/ops/ones.h>

#include "base/text.h"
#include "data/tensor/dtype.h"
#include "graph/adapt/freeze.h"
#include "graph/adapt/retype.h"
#include "graph/ir/whole_graph.h"
#include "graph/runtime/interpreter.h"
#include "testing.h"

namespace mpsrun {
namespace {

constexpr DtypeCast to_half{.to = at::kHalf};
constexpr DtypeCast narrow_float64{.to = at::kFloat, .only_float64 = true};

struct CastRun {
  Leaves outputs;
  Findings findings;

  std::string dtypes() const {
    return join(texts_of(outputs, [](const Leaf& leaf) { return dtype_name(leaf.value.toTensor().scalar_type()); }),
                " ");
  }
};

// The cast is planned with x = [1, 1], and the call is made with that times `factor`.
CastRun run_after(const DtypeCast& cast, const std::string& body, double factor = 1) {
  torch::jit::Module module("Test");
  module.register_attribute("training", c10::BoolType::get(), false);
  module.register_parameter("weight", at::ones({2}), false);
  module.register_buffer("wide", at::ones({2}, at::kDouble));
  module.define("def forward(self, x):\n  " + replace_all(body, "; ", "\n  ") + '\n');
  CastRun run;
  Program program = freeze_and_fold({whole_graph(module, "forward"), module}, Optimization::Auto, run.findings);
  Stack inputs{at::ones({2})};
  retype(program, &inputs, cpu_device(), cast, run.findings);
  run.outputs = Interpreter(program, cpu_device()).run({inputs[0].toTensor().mul(factor)}, 0);
  return run;
}

TEST_CASE("weights and inputs are cast, and integers are not") {
  CHECK(run_after(to_half, "return x * self.weight, x.argmax(), x > 0").dtypes() == "float16 int64 bool");
}

TEST_CASE("the graph's own casts, and what becomes floating on the way, are cast too") {
  CHECK(run_after(to_half, "return x.float(), x.long() / 2, torch.zeros(x.size(0))").dtypes() ==
        "float16 float16 float16");
}

TEST_CASE("so is a result in a branch that was not taken") {
  CHECK(run_after(to_half, "return x if bool(x.sum() > 0) else x.long() / 2", -1).dtypes() == "float16");
}

TEST_CASE("narrowing float64 leaves every other dtype alone") {
  CHECK(run_after(narrow_float64, "return x * self.wide, x.double(), x.half()").dtypes() == "float32 float32 float16");
}

TEST_CASE("a mask's value is clamped to the new range, with a warning") {
  const CastRun clamped = run_after(to_half, "return x.masked_fill(x > 0, -3e38)");
  CHECK(clamped.outputs.front().value.toTensor()[0].item<double>() == -65504);
  CHECK(std::ranges::count(clamped.findings, FindingKind::ValuesClamped, &Finding::kind) == 1);
  CHECK(run_after(to_half, "return x.masked_fill(x > 0, -1000.0)").findings.empty());
}

}  // namespace
}  // namespace mpsrun
