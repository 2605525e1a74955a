#include "measure/diagnose/self_test_models.h"

#include <ATen/ops/randn.h>
#include <torch/csrc/jit/api/module.h>

#include "base/text.h"
#include "base/whole_file.h"
#include "data/formats/npy.h"
#include "device/device.h"

namespace mpsrun {
namespace {

constexpr int items_of_each_family = 8;

struct Family {
  const char* name;
  std::vector<int64_t> input;
  std::map<std::string, std::vector<int64_t>> weights;
  const char* body;
};

const std::vector<Family>& families() {
  static const std::vector<Family> all{
      {"convolutional",
       {1, 3, 32, 32},
       {{"stem", {16, 3, 3, 3}}, {"depthwise", {16, 1, 3, 3}}, {"gate", {16, 16, 1, 1}}, {"head", {10, 16}}},
       R"(
  x = torch.max_pool2d(torch.conv2d(x, self.stem, None, [1, 1], [1, 1]).relu(), [2, 2])
  y = torch.hardswish(torch.conv2d(x, self.depthwise, None, [1, 1], [1, 1], [1, 1], 16))
  x = x + y * torch.conv2d(y.mean([2, 3], True), self.gate).sigmoid()
  return torch.linear(x.mean([2, 3]), self.head))"},
      {"transformer",
       {1, 16, 64},
       {{"query", {64, 64}},
        {"key", {64, 64}},
        {"value", {64, 64}},
        {"angles", {16, 32}},
        {"up", {128, 64}},
        {"down", {64, 128}}},
       R"(
  y = x * torch.rsqrt(x.pow(2).mean(-1, True) + 1e-6)
  q = torch.linear(y, self.query).view(-1, 16, 2, 32).transpose(1, 2)
  k = torch.linear(y, self.key).view(-1, 16, 2, 32).transpose(1, 2)
  v = torch.linear(y, self.value).view(-1, 16, 2, 32).transpose(1, 2)
  q = q * self.angles.cos() + torch.cat([-q[:, :, :, 16:], q[:, :, :, :16]], 3) * self.angles.sin()
  scores = q @ k.transpose(2, 3) / 6 + torch.full([16, 16], -1e9).triu(1)
  x = x + (scores.softmax(-1) @ v).transpose(1, 2).reshape(-1, 16, 64)
  y = torch.linear(torch.layer_norm(x, [64]), self.up)
  return x + torch.linear(0.5 * y * (1 + torch.tanh(0.7978845608 * (y + 0.044715 * y.pow(3)))), self.down))"},
      {"recurrent", {1, 12, 8}, {{"from_input", {64, 8}}, {"from_state", {64, 16}}}, R"(
  start = torch.zeros(1, x.size(0), 16)
  return torch.lstm(x, [start, start], [self.from_input, self.from_state], False, 1, 0.0, False, False, True)[0])"},
      {"stateful", {1, 8}, {{"mix", {8, 8}}, {"memory", {1, 8}}}, R"(
  self.memory = torch.tanh(torch.linear(x + self.memory, self.mix))
  return self.memory * 2)"},
      {"audio", {1, 1, 800}, {{"filters", {16, 1, 10}}, {"back", {16, 1, 10}}}, R"(
  y = torch.gelu(torch.group_norm(torch.conv1d(x, self.filters, None, [5]), 4))
  return torch.conv_transpose1d(y, self.back, None, [5]))"},
      {"fallback", {1, 2, 6, 6, 6}, {{"head", {4, 16}}}, R"(
  return torch.linear(torch.adaptive_max_pool3d(x.sin(), [2, 2, 2])[0].flatten(1), self.head))"}};
  return all;
}

std::string saved_model(const Family& family) {
  torch::jit::Module module(c10::QualifiedName("__torch__.SelfTest"));
  module.register_attribute("training", c10::BoolType::get(), false);
  for (const auto& [name, shape] : family.weights) {
    const at::Tensor weight = at::randn(shape);
    module.register_buffer(name, weight.div(std::sqrt(static_cast<double>(weight[0].numel()))));
  }
  module.define(concat("def forward(self, x):", family.body, '\n'));
  std::ostringstream bytes;
  module.save(bytes);
  return bytes.str();
}

}  // namespace

void write_self_test_models(const std::filesystem::path& folder) {
  cpu_device().seed(0);
  for (const Family& family : families()) {
    write_whole_file(folder / concat(family.name, ".pt"), saved_model(family));
    make_folder(folder / family.name);
    for (int i = 0; i < items_of_each_family; ++i)
      write_whole_file(folder / family.name / concat(i, ".npy"), encode_npy(at::randn(family.input)));
  }
}

}  // namespace mpsrun
