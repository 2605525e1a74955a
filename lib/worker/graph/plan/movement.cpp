#include "graph/plan/movement.h"

#include <ATen/ops/arange.h>
#include <torch/csrc/jit/ir/constants.h>

#include "graph/ir/operator_kinds.h"
#include "graph/runtime/evaluate.h"

namespace mpsrun {
namespace {

// The kernels of a larger tensor take far longer than their dispatch.
constexpr int64_t most_elements = int64_t{1} << 22U;
constexpr size_t most_moving_operators = 24;

// Neither a tensor that is written to, nor a list that may be appended to.
bool is_steady(const Value* value) {
  return is_tensor(value) ? sizes_of(value).has_value() : value->uses().size() == 1;
}

class Follower {
 public:
  explicit Follower(Value* source) : source_(source) {}

  bool leads_to(Value* value) {
    if (value == source_ || std::ranges::count(nodes_, value->node()) > 0) return true;
    Node* node = value->node();
    const bool builds_list = node->kind() == c10::prim::ListConstruct;
    if (!is_steady(value) || ++visited_ > most_moving_operators || (!builds_list && !moves_elements(node)))
      return false;
    const auto moved = builds_list ? node->inputs() : node->inputs().slice(0, 1);
    if (!std::ranges::all_of(moved, [&](Value* input) { return leads_to(input); })) return false;
    nodes_.push_back(node);
    return true;
  }

  Movement run(const Value* result) {
    Movement movement;
    std::unordered_map<const Value*, c10::IValue> known{{source_, positions_in(fixed_sizes(source_))}};
    for (Node* node : nodes_) {
      Stack stack;
      for (const Value* input : node->inputs())
        stack.push_back(known.contains(input) ? known.at(input) : on_host(input));
      const c10::IValue before = stack.front();
      evaluate(*node, stack);
      if (is_operator(*node) && stack.front().isTensor() && !stack.front().isAliasOf(before)) ++movement.copies;
      for (const Value* output : node->outputs()) known[output] = stack[output->offset()];
    }
    movement.positions = known.at(result).toTensor();
    return movement;
  }

 private:
  static c10::IValue on_host(const Value* constant) {
    return map_tensors(torch::jit::toIValue(constant).value_or(c10::IValue()),
                       [](const at::Tensor& tensor) { return tensor.cpu(); });
  }

  Value* source_;
  std::vector<Node*> nodes_;  // Each after those that it reads.
  size_t visited_ = 0;
};

}  // namespace

bool moves_elements(const Node* node) {
  static const OperatorNames moving(
      "reshape flatten unflatten squeeze unsqueeze permute transpose mT slice select narrow index_select chunk split "
      "split_with_sizes unbind cat stack roll flip contiguous clone neg ListUnpack");
  const auto is_constant = [](const Value* value) { return value->node()->kind() == c10::prim::Constant; };
  return moving.has(*node) && !op_name(*node).ends_with('_') &&
         std::ranges::all_of(node->inputs().slice(1), is_constant);
}

at::Tensor positions_in(const Sizes& sizes) {
  return at::arange(1, c10::multiply_integers(sizes) + 1, at::kInt).reshape(sizes);
}

std::optional<Movement> follow_elements(Value* source, Value* result) {
  if (!sizes_of(source) || !sizes_of(result)) return std::nullopt;
  const int64_t count = c10::multiply_integers(fixed_sizes(source));
  Follower follower(source);
  if (count == 0 || count > most_elements || !follower.leads_to(result)) return std::nullopt;
  return follower.run(result);
}

}  // namespace mpsrun
