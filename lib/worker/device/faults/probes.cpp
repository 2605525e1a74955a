#include "device/faults/probes.h"

#include <ATen/ops/arange.h>
#include <c10/util/accumulate.h>
#include <torch/csrc/jit/api/compilation_unit.h>
#include <torch/csrc/jit/api/function_impl.h>
#include <torch/csrc/jit/runtime/interpreter.h>

#include <array>

#include "base/text.h"
#include "data/tensor/dtype.h"

namespace mpsrun {
namespace {

constexpr std::array basic{"float32 16x32,24x32,24 torch.linear(x, y, z)",
                           "float32 2x16x32,2x32x8 x @ y",
                           "float32 1x4x8x8,6x4x3x3,6 torch.conv2d(x, y, z, [1, 1], [1, 1])",
                           "float32 1x4x8x8 torch.max_pool2d(x, [2, 2])",
                           "float32 4x32,32,32 torch.layer_norm(x, [32], y, z)",
                           "float32 1x2x16x64 torch.scaled_dot_product_attention(x / 4, x / 4, x)",
                           "float32 4x32,4x32 torch.gelu(x).softmax(1) * y.sum(0)",
                           "float32 2x8,3x4 torch.embedding(x, (y > 0).long())",
                           "float16 16x32,24x32 torch.linear(x, y)"};

// Eighths below 2, which every floating dtype holds exactly.
at::Tensor probe_values(const std::string& shape, int64_t stride) {
  constexpr int64_t period = 29;
  std::vector<int64_t> sizes;
  for (const std::string& size : split(shape, 'x')) sizes.push_back(std::stoll(size));
  const int64_t count = c10::multiply_integers(sizes);
  const at::Tensor one_period = at::arange(period).mul(stride).remainder(period).sub(period / 2).div(8);
  return one_period.repeat({(count / period) + 1}).narrow(0, 0, count).view(sizes);
}

// libtorch's default executor would take longer to optimise it than it takes to run.
at::Tensor evaluate_probe(const torch::jit::Code& code, torch::jit::Stack stack) {
  torch::jit::InterpreterState(code).run(stack);
  return stack.back().toTensor().cpu().to(at::kFloat);
}

}  // namespace

ProbeResult run_probe(const std::string& probe, c10::Device device) {
  const std::vector<std::string> words = split(probe, ' ');
  const c10::ScalarType dtype = parse_dtype(words[0]).value_or(at::kFloat);
  std::vector<std::string> names;
  torch::jit::Stack inputs;
  for (const std::string& shape : split(words[1], ',')) {
    inputs.emplace_back(probe_values(shape, 7 + (4 * std::ssize(names))));
    names.emplace_back(1, "xyz"[names.size()]);
  }
  const torch::jit::CompilationUnit unit(
      concat("def probe(", join(names), "):\n  return ", expression_of(probe), '\n'));
  const torch::jit::Code code(toGraphFunction(unit.get_function("probe")).graph(), "probe");

  at::Tensor result;
  try {
    torch::jit::Stack uploaded;
    for (const c10::IValue& input : inputs) uploaded.emplace_back(input.toTensor().to(dtype).to(device));
    result = evaluate_probe(code, uploaded);
  } catch (const std::exception&) {
    return ProbeResult::Refused;
  }
  // The faults are gross, so this is far above any rounding.
  const double share_of_largest = dtype == at::kFloat ? 1e-3 : 3e-2;
  const at::Tensor expected = evaluate_probe(code, inputs);
  const bool is_right = result.sizes() == expected.sizes() &&
                        result.allclose(expected, 0, share_of_largest * expected.abs().max().item<double>());
  return is_right ? ProbeResult::Right : ProbeResult::Wrong;
}

std::span<const char* const> basic_probes() { return basic; }

std::string expression_of(const std::string& probe) { return probe.substr(probe.find(' ', probe.find(' ') + 1) + 1); }

}  // namespace mpsrun
