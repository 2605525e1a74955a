#include <ATen/ops/zeros.h>
#include <torch/csrc/jit/ir/constants.h>

#include "plan/rewrites.h"
#include "plan/rewriting.h"

namespace mpsrun {
namespace {

struct Attention {
  Node* scores = nullptr;
  Node* result = nullptr;
  Value* mask = nullptr;
  double scale = 1;
};

bool is_product(const Node* node) {
  return (is_plain(node, c10::aten::matmul) || is_plain(node, c10::aten::bmm)) && sizes_of(node->input(1));
}

// Neither side is broadcast.
bool has_equal_batches(const Node& product) {
  const Sizes left = sizes_of(product.input(0)).value_or(Sizes());
  const Sizes right = sizes_of(product.input(1)).value_or(Sizes());
  return left.size() >= 3 && left.size() == right.size() && std::equal(left.begin(), left.end() - 2, right.begin());
}

std::optional<double> factor_of(const Node* node) {
  const bool divides = is_plain(node, c10::aten::div);
  if ((!divides && !is_plain(node, c10::aten::mul)) || node->inputs().size() != 2) return std::nullopt;
  c10::IValue factor = torch::jit::toIValue(node->input(1)).value_or(c10::IValue());
  if (factor.isTensor() && factor.toTensor().dim() == 0) factor = factor.toTensor().item();
  if (!factor.isInt() && !factor.isDouble()) return std::nullopt;
  return divides ? 1 / factor.toScalar().toDouble() : factor.toScalar().toDouble();
}

bool adds_mask_to(const Node* sum, const Value* scores) {
  return is_plain(sum, c10::aten::add) && sum->input(0) == scores &&
         sizes_of(sum->input(1)).value_or(Sizes()).size() >= 2 && dtype_of(sum->input(1)) == dtype_of(scores) &&
         sizes_of(sum->output()) == sizes_of(scores) &&
         torch::jit::toIValue(sum->input(2)).value_or(0).toScalar().equal(1);
}

std::optional<Attention> attention_from(Node* scores) {
  if (!is_product(scores) || !has_equal_batches(*scores)) return std::nullopt;
  Attention found{scores};
  Value* value = scores->output();
  for (std::optional<double> factor; (factor = factor_of(sole_reader(value))); value = sole_reader(value)->output())
    found.scale *= *factor;
  if (Node* sum = sole_reader(value); adds_mask_to(sum, value)) {
    found.mask = sum->input(1);
    value = sum->output();
  }
  Node* softmax = sole_reader(value);
  if (!is_plain(softmax, c10::aten::softmax) || dtype_of(softmax->output()) != dtype_of(scores->output()) ||
      !(found.scale > 0))
    return std::nullopt;
  const int64_t dimension = torch::jit::constant_as<int64_t>(softmax->input(1)).value_or(0);
  found.result = sole_reader(softmax->output());
  const bool over_keys = dimension == -1 || dimension + 1 == std::ssize(sizes_of(value).value_or(Sizes()));
  if (!over_keys || !is_product(found.result) || found.result->input(0) != softmax->output() ||
      !has_equal_batches(*found.result))
    return std::nullopt;
  return found;
}

// The product took the keys transposed.
Value* keys_of(Node& scores) {
  Value* transposed = scores.input(1);
  Node* maker = transposed->node();
  const auto rank = std::ssize(sizes_of(transposed).value_or(Sizes()));
  const auto from_end = [&](size_t input) {
    return (torch::jit::constant_as<int64_t>(maker->input(input)).value_or(0) + rank) % rank - rank;
  };
  if (is_plain(maker, c10::aten::transpose) && from_end(1) * from_end(2) == 2) return maker->inputs()[0];
  Graph& graph = *scores.owningGraph();
  return insert_like(scores, c10::aten::transpose, {transposed, graph.insertConstant(-1), graph.insertConstant(-2)});
}

void fuse(const Attention& attention) {
  Graph& graph = *attention.result->owningGraph();
  const torch::jit::WithInsertPoint before(attention.result);
  Value* no = graph.insertConstant(false);
  replace(attention.result->output(),
          insert_like(*attention.result, c10::aten::scaled_dot_product_attention,
                      {attention.scores->input(0), keys_of(*attention.scores), attention.result->input(1),
                       attention.mask ? attention.mask : graph.insertConstant(c10::IValue()), graph.insertConstant(0.0),
                       no, graph.insertConstant(attention.scale), no}));
}

// What scaled_dot_product_attention does with it.
Value* additive_mask(Node& attention) {
  Graph& graph = *attention.owningGraph();
  const auto type = attention.input(0)->type()->expect<c10::TensorType>();
  const at::Tensor zero = at::zeros({}, at::TensorOptions().dtype(type->scalarType()).device(type->device()));
  const at::Tensor never = zero.sub(HUGE_VAL);
  if (const auto mask = constant_tensor(attention.input(3))) return insert_tensor(graph, zero.where(*mask, never));
  return insert_like(attention, c10::aten::where,
                     {attention.input(3), insert_tensor(graph, zero), insert_tensor(graph, never)});
}

}  // namespace

bool fuse_attention(Graph& graph) {
  bool changed = false;
  std::map<std::pair<Value*, std::optional<c10::ScalarType>>, Value*> masks;
  for (Node* node : top_nodes(graph)) {
    if (const auto attention = attention_from(node)) {
      fuse(*attention);
      changed = true;
    } else if (is_plain(node, c10::aten::scaled_dot_product_attention) && dtype_of(node->input(3)) == at::kBool) {
      const torch::jit::WithInsertPoint before(node);
      Value*& mask = masks[{node->input(3), dtype_of(node->input(0))}];
      if (mask == nullptr) mask = additive_mask(*node);
      node->replaceInput(3, mask);
      changed = true;
    }
  }
  return changed;
}

}  // namespace mpsrun
