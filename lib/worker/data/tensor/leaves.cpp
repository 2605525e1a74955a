#include "data/tensor/leaves.h"

#include <ATen/core/Tensor.h>

#include <set>

#include "base/text.h"
#include "data/tensor/dtype.h"
#include "data/tensor/foreign_elements.h"
#include "data/tensor/nested.h"
#include "data/tensor/schema.h"

namespace mpsrun {
namespace {

constexpr int64_t most_previewed = 12;

at::Tensor dense_copy(const at::Tensor& tensor) {
  const at::Tensor host = copy_on_cpu(tensor.detach());
  if (host.is_quantized()) return host.dequantize();
  if (host.is_nested()) return host.to_padded_tensor(0);
  return host.layout() == at::kStrided ? host : host.to_dense();
}

PlainValue plain_value(const c10::IValue& value) {
  if (value.isBool()) return value.toBool();
  if (value.isInt()) return value.toInt();
  if (value.isDouble()) return value.toDouble();
  return concat(value);
}

ValueInfo describe_leaf(const Leaf& leaf) {
  ValueInfo info = describe_shape_and_dtype(leaf.name, leaf.value);
  if (!leaf.value.isTensor() || leaf.value.toTensor().is_complex()) return info;
  const at::Tensor flat = leaf.value.toTensor().flatten();
  if (flat.numel() <= most_previewed) {
    const at::Tensor wide = flat.is_floating_point() ? flat.to(at::kDouble) : flat;
    info.preview.emplace();
    for (int64_t i = 0; i < wide.numel(); ++i) info.preview->push_back(plain_value(wide[i].item()));
  }
  if (flat.numel() > 0) {
    const at::Tensor numbers = flat.scalar_type() == at::kFloat ? flat : flat.to(at::kDouble);
    info.min = numbers.min().item<double>();
    info.mean = numbers.mean().item<double>();
    info.max = numbers.max().item<double>();
  }
  return info;
}

}  // namespace

Leaves leaves_of(const c10::IValue& value, const std::string& name) {
  Leaves leaves;
  std::set<std::string> taken;
  visit_leaves(value, name, [&](const std::string& path, const c10::IValue& leaf) {
    std::string unique = path;
    for (int copy = 2; !taken.insert(unique).second; ++copy) unique = concat(path, '#', copy);
    if (!leaf.isTensor()) {
      leaves.push_back({unique, leaf.isDevice() ? c10::Device(at::kCPU) : leaf});
    } else {
      leaves.push_back({unique, leaf.toTensor().defined() ? dense_copy(leaf.toTensor()) : c10::IValue()});
    }
  });
  return leaves;
}

ValueInfo describe_shape_and_dtype(const std::string& name, const c10::IValue& value) {
  if (value.isTensor()) return {name, value.toTensor().sizes().vec(), dtype_name(value.toTensor().scalar_type())};
  if (value.isNone()) return {.name = name, .type = "None"};
  return {.name = name, .type = type_name(value.type()), .value = plain_value(value)};
}

std::vector<ValueInfo> describe_contents(const Leaves& leaves) {
  std::vector<ValueInfo> described(leaves.size());
  std::ranges::transform(leaves, described.begin(), describe_leaf);
  return described;
}

bool are_identical(const c10::IValue& a, const c10::IValue& b) {
  if (a.isTensor() != b.isTensor()) return false;
  if (!a.isTensor()) return a == b;
  return a.toTensor().dtype() == b.toTensor().dtype() && a.toTensor().equal(b.toTensor());
}

}  // namespace mpsrun
