#include "graph/plan/builder.h"

#include <ATen/ops/cat.h>
#include <torch/csrc/jit/ir/constants.h>

#include "base/text.h"
#include "graph/runtime/evaluate.h"

namespace mpsrun {
namespace {

c10::TypePtr resized(const Value* value, const Sizes& sizes) {
  return value->type()->expectRef<c10::TensorType>().withSizes(sizes);
}

const Value* operand_with_result_dtype(const Node& node) {
  const Value* found = node.input(0);
  for (const Value* input : node.inputs()) {
    if (c10::isFloatingType(dtype_of(input).value_or(at::kLong))) found = input;
  }
  return found;
}

}  // namespace

at::TensorOptions options_of(const Value* value) {
  const auto& type = value->type()->expectRef<c10::TensorType>();
  return at::TensorOptions().dtype(type.scalarType()).device(type.device());
}

Value* Builder::reusable(const std::string& key) const {
  const auto found = made_.find(key);
  return found != made_.end() && found->second->node()->isBefore(place_) ? found->second : nullptr;
}

Value* Builder::constant(const at::Tensor& tensor) {
  const torch::jit::WithInsertPoint before(place_);
  return insert_tensor(graph_, tensor);
}

Value* Builder::call(c10::Symbol kind, const std::vector<torch::jit::NamedValue>& operands, const Sizes& sizes) {
  const torch::jit::WithInsertPoint before(place_);
  Value* result = graph_.insert(kind, operands)->node()->copyMetadata(place_)->output();
  Node& node = *result->node();
  std::string key = op_name(node);
  Stack constants;
  for (const Value* input : node.inputs()) {
    const auto known = torch::jit::toIValue(input);
    if (known) constants.push_back(*known);
    key += known && !known->isTensor() ? concat(' ', exact_text(*known)) : concat(" %", input->unique());
  }
  if (Value* earlier = reusable(key)) return earlier;
  if (constants.size() < node.inputs().size())
    return made_[key] = result->setType(resized(operand_with_result_dtype(node), sizes));
  evaluate(node, constants);
  return made_[key] = constant(constants.front().toTensor());
}

Value* Builder::reshape(Value* value, const Sizes& sizes) {
  return sizes_of(value) == sizes ? value : call(c10::aten::reshape, {value, sizes}, sizes);
}

Value* Builder::narrow(Value* value, int64_t dimension, int64_t start, int64_t length) {
  Sizes sizes = fixed_sizes(value);
  sizes.at(dimension) = length;
  return call(c10::aten::narrow, {value, dimension, start, length}, sizes);
}

Value* Builder::concatenate(Value* first, Value* second, int64_t dimension) {
  const std::string key = concat("cat %", first->unique(), " %", second->unique(), ' ', dimension);
  if (Value* earlier = reusable(key)) return earlier;
  const auto left = constant_tensor(first);
  const auto right = constant_tensor(second);
  if (left && right) return made_[key] = constant(at::cat({*left, *right}, dimension));
  Sizes sizes = fixed_sizes(first);
  sizes.at(dimension) += fixed_sizes(second).at(dimension);
  const torch::jit::WithInsertPoint before(place_);
  Value* list = graph_.insertNode(graph_.createList(c10::TensorType::get(), {first, second}))->output();
  return made_[key] = insert_like(*place_, c10::aten::cat, {list, graph_.insertConstant(dimension)})
                          ->setType(resized(first, sizes));
}

}  // namespace mpsrun
