#include "measure/diagnose/large_layers.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/where.h>

#include "data/tensor/slices.h"

namespace mpsrun {
namespace {

// Where an operator has its weight and its bias, and along which dimension the weight holds the result's features.
struct LayerForm {
  size_t weight = 0;
  std::optional<size_t> bias{};
  int64_t dimension = 0;
};

const std::map<c10::Symbol, LayerForm>& layer_forms() {
  static const std::map<c10::Symbol, LayerForm> forms{{c10::aten::linear, {1, 2, 0}},
                                                      {c10::aten::addmm, {2, 0, 1}},
                                                      {c10::aten::mm, {1, std::nullopt, 1}},
                                                      {c10::aten::embedding, {}}};
  return forms;
}

at::Tensor look_up_in_slices(Stack arguments, const std::function<at::Tensor(const Stack&)>& run) {
  const at::Tensor indices = arguments[1].toTensor();
  at::Tensor result;
  int64_t start = 0;
  for (const at::Tensor& rows : slices_of(arguments[0].toTensor())) {
    const at::Tensor own = indices.sub(std::exchange(start, start + rows.size(0)));
    arguments[0] = widened_slice(rows);
    arguments[1] = own.clamp(0, rows.size(0) - 1);
    const at::Tensor found = run(arguments);
    result = result.defined() ? at::where(own.ge(0).unsqueeze(-1), found, result) : found;
  }
  return result;
}

}  // namespace

std::optional<size_t> large_weight_of(const Node& node, const Stack& arguments) {
  const auto form = layer_forms().find(node.kind());
  if (form == layer_forms().end() || node.schema().is_mutable()) return std::nullopt;
  const at::Tensor& weight = arguments[form->second.weight].toTensor();
  const bool is_large =
      weight.layout() == at::kStrided && weight.is_floating_point() && weight.dim() == 2 && is_worth_slicing(weight);
  return is_large ? std::optional(form->second.weight) : std::nullopt;
}

at::Tensor run_in_slices(const Node& node, const Stack& arguments, size_t weight,
                         const std::function<at::Tensor(const Stack&)>& run) {
  if (node.kind() == c10::aten::embedding) return look_up_in_slices(arguments, run);
  const LayerForm& form = layer_forms().at(node.kind());
  std::vector<at::Tensor> results;
  int64_t start = 0;
  for (const at::Tensor& slice : slices_of(arguments[weight].toTensor(), form.dimension)) {
    const int64_t features = slice.size(form.dimension);
    Stack part = arguments;
    part[weight] = widened_slice(slice);
    if (form.bias && part[*form.bias].isTensor()) {
      const at::Tensor bias = part[*form.bias].toTensor();
      if (bias.dim() > 0 && bias.size(-1) > 1) part[*form.bias] = bias.narrow(-1, start, features).clone();
    }
    results.push_back(run(part));
    start += features;
  }
  return at::cat(results, -1);
}

}  // namespace mpsrun
