// Each rewrite of a plan, on both sides of the condition under which it is exact.
#include <ATen/Context.h>

#include "engine/libtorch/engine.h"
#include "engine/libtorch/rewrites.h"
#include "planning.h"

namespace mpsrun {
namespace {

constexpr PlanSteps every_portable_step{.attention = true, .projections = true};

Plan plan_of(const std::string& body, const PlanSteps& options = every_portable_step) {
  return open_libtorch_engine(cpu_device(), false)
      ->compile(draft_plan(specialized(body), options, rewrite_context().weights), options, {filled(1)});
}

bool serves(const Plan& plan, double value) {
  try {
    plan.executable->run({filled(value)}, 0);
    return true;
  } catch (const OutsideGuards&) {
    return false;
  }
}

std::string attention(const std::string& scores) {
  return concat("s = x @ x.transpose(2, 3); return (", scores, ").softmax(-1) @ x");
}

TEST_CASE("a value is folded if no input's values can change it") {
  CHECK(after_specializing("return x + torch.ones(x.size(1)).exp()") == "add");
  CHECK(after_specializing("return x + torch.rand(x.size(1)).exp()") == "rand exp add");
  CHECK(contains(after_specializing("return torch.ones(x[x > 0].size(0))"), "ones"));
  CHECK(contains(after_specializing("y = torch.ones(2); y[0].add_(x.sum()); return y"), "ones"));
}

TEST_CASE("what is filled in with constants is folded, unless an input's values go into it") {
  const std::string mask = "y = x.new_zeros([2]); y[0].fill_(3); ";
  CHECK(after_specializing(mask + "return x + y.exp()") == "add");
  CHECK(contains(after_specializing(mask + "y[1].add_(x.sum()); return x + y.exp()"), "exp"));
  CHECK(contains(after_specializing(mask + "y[int(x.sum() > 0)].fill_(1); return x + y.exp()"), "exp"));
}

TEST_CASE("a branch is chosen if its condition is folded") {
  CHECK(after_specializing("return x.sin() if x.size(0) == 1 else x.cos()") == "sin");
  CHECK(after_specializing("return x.sin() if bool(x.sum()) else x.cos()").ends_with("sin cos"));
}

TEST_CASE("an operator is dropped if it changes no bit, and nothing writes to its result") {
  CHECK(after_specializing("return (x.clone() * 1).float().sin()") == "sin");
  CHECK(after_specializing("return (x + (x.size(0) - 1)).sin()") == "add sin");
  CHECK(after_specializing("y = x.clone(); y[0].exp_(); return y + x").starts_with("clone"));
}

TEST_CASE("a repeat is dropped if nothing is written in between") {
  CHECK(after_specializing("return x.sin() + x.sin()") == "sin add");
  CHECK(after_specializing("y = x.sin(); x.exp_(); return y + x.sin()") == "sin exp_ sin add");
}

TEST_CASE("an in-place update becomes a plain operator if it has its target to itself") {
  CHECK(after_specializing("return x.sin().relu_()") == "sin relu");
  CHECK(after_specializing("return x.sin().mul_(x.double())") == "sin to mul to");
  CHECK(contains(after_specializing("y = x.sin(); z = y[0]; y.relu_(); return z"), "relu_"));
  CHECK(contains(after_specializing("return x.type_as(self.a).relu_() + x"), "relu_"));
}

TEST_CASE("views are merged if they keep the order of the elements") {
  CHECK(after(merge_views, "return x.view(2, 4).unsqueeze(0).transpose(0, 1).flatten()") == "reshape");
  CHECK(after(merge_views, "return x.view(2, 4).transpose(0, 1).flatten()") == "reshape transpose flatten");
}

TEST_CASE("attention is fused if its softmax is over the keys, and no constant mask closes a row") {
  CHECK(after(fuse_attention, attention("s / 2")) == "scaled_dot_product_attention");
  CHECK(after(fuse_attention, attention("s + torch.full([2, 2], -1e9).triu(1)")) == "scaled_dot_product_attention");
  CHECK(contains(after(fuse_attention, attention("s + torch.full([2, 2], -1e9).triu(0)")), "softmax"));
  CHECK(contains(after(fuse_attention, attention("s * -1")), "softmax"));
  CHECK(contains(after(fuse_attention, "return (x @ x.transpose(2, 3)).softmax(2) @ x"), "softmax"));
}

TEST_CASE("a filled mask is fused if the fill leaves a key no weight") {
  CHECK(after(fuse_attention, attention("s.masked_fill(x < 0, -1e9)")) == "lt where scaled_dot_product_attention");
  CHECK(contains(after(fuse_attention, attention("s.masked_fill(x < 0, -1e4)")), "softmax"));
  CHECK(contains(after(fuse_attention, attention("s.masked_fill(x < 0, -1e9) * 1e-9")), "softmax"));
}

TEST_CASE("fused attention serves a call whose scores are finite") {
  const Plan plan = plan_of(attention("s / 2"));
  CHECK(serves(plan, 1e6));
  for (const double value : {double{NAN}, HUGE_VAL, -1e25}) CHECK_FALSE(serves(plan, value));
}

TEST_CASE("fused attention serves a call whose mask leaves a key open") {
  const Plan plan = plan_of(attention("s + (x < 0) * -1e9"));
  CHECK(serves(plan, 1));
  CHECK_FALSE(serves(plan, -1));
}

TEST_CASE("projections are merged if their weights are constant") {
  const std::string first = "return torch.linear(x, self.a) * ";
  CHECK(after(merge_projections, first + "torch.linear(x, self.b)") == "linear split_with_sizes mul");
  CHECK(after(merge_projections, first + "torch.linear(x, self.b * x.sum())") == "linear sum mul linear mul");
  CHECK(after(merge_projections, "y = torch.linear(x, self.a); y[0].exp_(); " + first + "y").find("split") ==
        std::string::npos);
}

TEST_CASE("nothing is rewritten in a model that reads strides") {
  const std::string both = "y = torch.linear(x, self.a); return y * torch.linear(x, self.b)";
  CHECK(plan_of(both).steps.back() == "merged projections");
  CHECK(plan_of(both + " * y.stride(1)").steps.back() == "fixed shapes");
  CHECK(plan_of(both + " * y.as_strided([8], [1])").steps.back() == "fixed shapes");
}

TEST_CASE("a convolution becomes channels-last if its weights are constant") {
  CHECK(use_channels_last(*specialized("return torch.conv2d(x, self.kernel)").program.graph, rewrite_context()));
  CHECK_FALSE(use_channels_last(*specialized("return torch.conv2d(x, self.kernel * x.sum())").program.graph,
                                rewrite_context()));
}

TEST_CASE("cuDNN takes a ReLU in if the weights are finite") {
  CHECK(after(fuse_for_cudnn, "return torch.conv2d(x, self.kernel).relu()") == "cudnn_convolution_relu");
  CHECK(after(fuse_for_cudnn, "return (torch.conv2d(x, self.kernel) + x).relu()") == "cudnn_convolution_add_relu");
  CHECK(after(fuse_for_cudnn, "return torch.conv2d(x, self.broken).relu()") == "conv2d relu");
}

TEST_CASE("oneDNN takes a ReLU in if the weights are finite, and serves calls that bring it no NaN" *
          doctest::skip(!at::hasMKLDNN())) {
  CHECK(after(prepack_for_onednn, "return torch.conv2d(x, self.kernel).relu()") == "_convolution_pointwise");
  CHECK(after(prepack_for_onednn, "return torch.conv2d(x, self.broken).relu()") == "_convolution_pointwise relu");
  const Plan plan = plan_of("return torch.conv2d(x.sqrt(), self.kernel).relu()", {.vendor_kernels = true});
  CHECK(serves(plan, 4));
  CHECK_FALSE(serves(plan, -4));
  CHECK(serves(plan_of("return torch.conv2d(x, self.kernel) + x", {.vendor_kernels = true}), NAN));
}

TEST_CASE("an operand is overwritten if it is new, has no other reader, and has the result's form") {
  CHECK(after(reuse_operands, "return torch.linear(x, self.a).relu()") == "linear relu_");
  CHECK(after(reuse_operands, "return x.relu()") == "relu");
  CHECK(after(reuse_operands, "y = torch.linear(x, self.a); return y.relu() * y") == "linear relu mul");
  CHECK(after(reuse_operands, "return (x + 1) + x.double()") == "add to add");
}

}  // namespace
}  // namespace mpsrun
