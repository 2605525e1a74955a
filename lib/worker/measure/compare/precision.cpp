#include "measure/compare/precision.h"

#include <torch/csrc/jit/ir/alias_analysis.h>
#include <torch/csrc/jit/ir/constants.h>

#include "base/text.h"
#include "data/tensor/dtype.h"
#include "data/tensor/nested.h"
#include "graph/adapt/retype.h"
#include "graph/ir/operator_kinds.h"

namespace mpsrun {
namespace {

// The coarsest of what it is shown.
class Tally {
 public:
  Tally(const Program& program, const Device& device) : program_(program), device_(device) {}

  void add(const c10::IValue& value) {
    for (const at::Tensor& tensor : tensors_in(value)) add(tensor.scalar_type());
  }

  void add(const Node& node) {
    const auto constant = constant_tensor(node);
    if (constant && constant->dim() > 0) add(constant->scalar_type());
    if (!is_operator(node)) return;
    const Value* dtype = node.kind() == c10::aten::view ? nullptr : named_input(node, "dtype");
    if (const auto held = dtype ? static_value(dtype, program_.self) : std::nullopt; held && held->isInt())
      add(held->toScalarType());
    if (quantizes(node)) add(Precision{"8-bit quantized", 1.0 / 256});
    tf32_ = tf32_ || device_.uses_tf32(op_name(node));
  }

  void add(c10::ScalarType dtype) {
    if ((c10::isFloatingType(dtype) && !c10::isFloat8Type(dtype)) || c10::isComplexType(dtype))
      add(Precision::of(dtype));
  }

  Precision result() const {
    const Precision found = coarsest_.value_or(Precision::of(at::kFloat));
    return tf32_ ? found.with_tf32() : found;
  }

 private:
  void add(const Precision& precision) { coarsest_ = coarser(coarsest_.value_or(precision), precision); }

  const Program& program_;
  const Device& device_;
  std::optional<Precision> coarsest_;
  bool tf32_ = false;
};

// The new tensor or the input that this is a view of. Null if the graph does not show it.
const Value* base_of(const Value* value) {
  const Node& maker = *value->node();
  if (!is_tensor(value)) return nullptr;
  if (makes_new_tensors(maker) || &maker == maker.owningGraph()->param_node()) return value;
  const auto aliased = is_operator(maker) && maker.outputs().size() == 1 ? aliased_input(maker) : std::nullopt;
  return aliased ? base_of(maker.input(*aliased)) : nullptr;
}

// Follows a value back through operators, branches, and writes to its memory.
class Ancestry {
 public:
  Ancestry(const Program& program, const Stack& inputs, const Device& device)
      : program_(program),
        inputs_(inputs),
        device_(device),
        aliases_(program.graph),
        written_(written_values(program.graph)) {
    for (Node* node : all_nodes(*program.graph)) {
      if (node->blocks().empty() && (aliases_.isMutable(node) || node->kind() == c10::prim::SetAttr))
        writers_.push_back(node);
    }
  }

  Precision precision_of(Value* output) const {
    Tally tally(program_, device_);
    std::set<const Node*> seen_nodes;
    std::set<const Value*> seen_values;
    std::vector pending{output};
    const auto follow = [&](Node* node) {
      if (reads_only_metadata(*node) || !seen_nodes.insert(node).second) return;
      tally.add(*node);
      std::ranges::copy(node->inputs(), std::back_inserter(pending));
      for (Block* block : node->blocks()) std::ranges::copy(block->outputs(), std::back_inserter(pending));
    };
    while (!pending.empty()) {
      Value* value = pending.back();
      pending.pop_back();
      if (value->type()->is_module() || !seen_values.insert(value).second) continue;
      Node* maker = value->node();
      if (maker == program_.graph->param_node()) {
        tally.add(inputs_.at(value->offset() - 1));
      } else {
        follow(maker->kind() == c10::prim::Param ? maker->owningBlock()->owningNode() : maker);
      }
      if (maker->kind() == c10::prim::GetAttr) tally.add(static_value(value, program_.self).value_or(c10::IValue()));
      for (Node* writer : writers_) {
        if (may_change(*writer, value)) follow(writer);
      }
    }
    return tally.result();
  }

 private:
  bool may_change(Node& writer, Value* value) const {
    if (writer.kind() == c10::prim::SetAttr)
      return value->node()->kind() == c10::prim::GetAttr &&
             value->node()->s(c10::attr::name) == writer.s(c10::attr::name);
    if (!written_.contains(value) && is_tensor(value)) return false;
    // To libtorch, all tensors that go into lists or dicts may be one.
    const Value* own = base_of(value);
    const Value* target = is_operator(writer) && writes_to_input(writer, 0) ? base_of(writer.input(0)) : nullptr;
    if (own && target && own != target) return false;
    return aliases_.mayContainAlias(
        value, is_operator(writer) && !writes_to_input(writer, 0) ? writer.inputs() : writer.inputs().slice(0, 1));
  }

  const Program& program_;
  const Stack& inputs_;
  const Device& device_;
  torch::jit::AliasDb aliases_;
  std::set<const Value*> written_;
  std::vector<Node*> writers_;
};

// The parts of a result under the names that its leaves start with, as far as the graph builds it in plain sight.
void add_parts(Value* value, const std::string& name, std::vector<std::pair<std::string, Value*>>& parts) {
  Node* maker = value->node();
  const auto tuple = value->type()->cast<c10::TupleType>();
  const bool is_final = value->uses().size() == 1;
  const size_t count = maker->inputs().size();
  if (maker->kind() == c10::prim::TupleConstruct || (maker->kind() == c10::prim::ListConstruct && is_final)) {
    for (size_t i = 0; i < count; ++i)
      add_parts(
          maker->input(i),
          concat(name, '.', tuple && tuple->schema() ? tuple->schema()->arguments()[i].name() : std::to_string(i)),
          parts);
  } else if (maker->kind() == c10::prim::DictConstruct && is_final) {
    for (size_t i = 0; i < count; i += 2) {
      if (const auto key = torch::jit::toIValue(maker->input(i)))
        add_parts(maker->input(i + 1), concat(name, '.', *key), parts);
    }
  } else {
    parts.emplace_back(name, value);
  }
}

}  // namespace

Precision Precision::of(c10::ScalarType dtype) {
  return {dtype_name(c10::toRealValueType(dtype)), mpsrun::epsilon(dtype)};
}

Precision Precision::with_tf32() const {
  return name == "float32" ? Precision{"TF32", mpsrun::epsilon(at::kHalf)} : *this;
}

Precision precision_of(const Program& program, const Stack& inputs, const Device& device) {
  Tally tally(program, device);
  for (const c10::IValue& input : inputs) tally.add(input);
  tally.add(c10::IValue(program.self._ivalue()));
  for (const Node* node : all_nodes(*program.graph)) tally.add(*node);
  return tally.result();
}

std::map<std::string, Precision> precision_of_outputs(const Program& program, const Stack& inputs,
                                                      const Device& device) {
  // Integers become float32 without a cast, which the graph does not show. So no output is held to more than that.
  const Precision float32 = Precision::of(at::kFloat);
  if (precision_of(program, inputs, device).epsilon <= float32.epsilon) return {};
  std::vector<std::pair<std::string, Value*>> parts;
  add_parts(program.graph->outputs()[0], "output", parts);
  const Ancestry ancestry(program, inputs, device);
  std::map<std::string, Precision> precisions;
  for (const auto& [name, value] : parts) precisions[name] = coarser(float32, ancestry.precision_of(value));
  return precisions;
}

}  // namespace mpsrun
