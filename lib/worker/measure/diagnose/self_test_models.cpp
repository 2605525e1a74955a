#include "measure/diagnose/self_test_models.h"

#include <ATen/ops/randn.h>
#include <ATen/ops/zeros.h>
#include <torch/csrc/jit/api/module.h>

#include "base/json.h"
#include "base/text.h"
#include "base/whole_file.h"
#include "data/formats/npy.h"
#include "device/device.h"

namespace mpsrun {
namespace {

constexpr int items_of_each_family = 8;
constexpr int letters = 64;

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

// Two heads of 64, for which Metal has a fused kernel, share their keys. Its matrices are large enough to be quantized.
const Family& decoder_family() {
  static const Family decoder{"decoder",
                              {},
                              {{"table", {letters, 128}},
                               {"frequencies", {1, 64}},
                               {"query", {128, 128}},
                               {"key", {64, 128}},
                               {"value", {64, 128}},
                               {"up", {256, 128}},
                               {"down", {128, 256}},
                               {"head", {letters, 128}}},
                              R"(
  positions = start + torch.arange(ids.size(1), device=ids.device)
  angles = (positions.unsqueeze(1) * self.frequencies).cos()
  x = torch.embedding(self.table, ids) * 10
  y = torch.rms_norm(x, [128], None, 1e-6)
  q = torch.linear(y, self.query).view(1, -1, 2, 64).transpose(1, 2) * angles
  keys, values = caches
  keys.index_copy_(2, positions, torch.linear(y, self.key).unsqueeze(1) * angles)
  values.index_copy_(2, positions, torch.linear(y, self.value).unsqueeze(1))
  sees = torch.arange(keys.size(2), device=ids.device) <= positions.unsqueeze(1)
  heads = torch.scaled_dot_product_attention(q, keys.expand(1, 2, -1, 64), values.expand(1, 2, -1, 64), sees)
  x = x + heads.transpose(1, 2).reshape(1, -1, 128) * 4
  x = x + torch.linear(torch.silu(torch.linear(x, self.up)), self.down)
  return torch.linear(x.index_select(1, rows), self.head))"};
  return decoder;
}

torch::jit::Module module_of(const Family& family, const char* parameters) {
  torch::jit::Module module(c10::QualifiedName("__torch__.SelfTest"));
  module.register_attribute("training", c10::BoolType::get(), false);
  for (const auto& [name, shape] : family.weights) {
    const at::Tensor weight = at::randn(shape);
    module.register_buffer(name, weight.div(std::sqrt(static_cast<double>(weight[0].numel()))));
  }
  module.define(concat("def forward(self, ", parameters, "):", family.body, '\n'));
  return module;
}

std::string saved(const torch::jit::Module& module, const torch::jit::ExtraFilesMap& extra_files = {}) {
  std::ostringstream bytes;
  module.save(bytes, extra_files);
  return bytes.str();
}

// Each character from '@' on is a token.
std::string letter_tokenizer() {
  std::vector<std::string> entries;
  entries.reserve(letters);
  for (int id = 0; id < letters; ++id)
    entries.push_back(concat(json_string(std::string(1, static_cast<char>('@' + id))), ':', id));
  return concat(R"({"decoder": {"type": "Fuse"}, "model": {"type": "BPE", "merges": [], "vocab": {)", join(entries),
                "}}}");
}

std::string saved_decoder() {
  torch::jit::Module module = module_of(decoder_family(), "ids, start, rows, caches: List[Tensor]");
  const c10::List<at::Tensor> caches({at::zeros({1, 1, 8, 64}), at::zeros({1, 1, 8, 64})});
  module.store_traced_inputs(
      "forward", {at::zeros({1, 2}, at::kLong), at::zeros({}, at::kLong), at::zeros({1}, at::kLong), caches});
  return saved(module,
               {{"task.json", R"({"task": "generate", "context": 512})"}, {"tokenizer.json", letter_tokenizer()}});
}

}  // namespace

void write_self_test_models(const std::filesystem::path& folder) {
  cpu_device().seed(0);
  for (const Family& family : families()) {
    write_whole_file(folder / concat(family.name, ".pt"), saved(module_of(family, "x")));
    make_folder(folder / family.name);
    for (int i = 0; i < items_of_each_family; ++i)
      write_whole_file(folder / family.name / concat(i, ".npy"), encode_npy(at::randn(family.input)));
  }
  write_whole_file(folder / "decoder.pt", saved_decoder());
}

}  // namespace mpsrun
