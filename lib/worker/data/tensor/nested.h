// The tensors inside a TorchScript value: tuples, lists, dicts and objects, to any depth.
#pragma once

#include <ATen/core/ivalue.h>

#include <functional>
#include <string>
#include <vector>

namespace mpsrun {

// The arguments or the results of a call.
using Stack = std::vector<c10::IValue>;

// A tensor or a plain value inside a nested one, under a name such as "output.logits".
struct Leaf {
  std::string name;
  c10::IValue value;
};
using Leaves = std::vector<Leaf>;

using TensorMap = std::function<at::Tensor(const at::Tensor&)>;

// A copy of the structure with every defined tensor mapped. What was one tensor or container stays one.
c10::IValue map_tensors(const c10::IValue& value, const TensorMap& map);
std::vector<c10::IValue> map_tensors(const std::vector<c10::IValue>& values, const TensorMap& map);

// Assigning to an attribute of the one, or to an item, leaves the other as it is.
inline c10::IValue with_same_tensors(const c10::IValue& value) {
  return map_tensors(value, [](const at::Tensor& tensor) { return tensor; });
}

// The items of a container under their index, key or field name. Nothing for any other value.
std::optional<std::vector<std::pair<std::string, c10::IValue>>> items_of(const c10::IValue& value);

// Visits what is not a container, in order, under names such as "name.logits" and "name.0".
void visit_leaves(const c10::IValue& value, const std::string& name,
                  const std::function<void(const std::string&, const c10::IValue&)>& visit);

// The defined tensors, in order.
std::vector<at::Tensor> tensors_in(const c10::IValue& value);
std::vector<at::Tensor> tensors_in(const std::vector<c10::IValue>& values);

// The shapes and dtypes of a call's arguments, and its plain values if asked. Calls with equal signatures can share a
// plan or a group.
std::string call_signature(const std::vector<c10::IValue>& values, bool with_plain_values = true);

// Which of these tensors are one, and which share memory.
std::string sharing_signature(const std::vector<at::Tensor>& tensors);

// A container without a name as its items, named where it is a dict. Any other leaf as it is.
Leaves unpacked(const Leaf& leaf);

// A plain value as text that no other has.
std::string exact_text(const c10::IValue& value);

}  // namespace mpsrun
