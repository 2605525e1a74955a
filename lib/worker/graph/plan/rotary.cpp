#include "graph/plan/rotary.h"

#include <ATen/ExpandUtils.h>
#include <ATen/ops/stack.h>

#include "graph/plan/movement.h"
#include "graph/plan/rewrites.h"

namespace mpsrun {
namespace {

// The last dimension as two: the pairs, and the two sides of each. Returns the dimension of the sides too.
std::pair<Sizes, int64_t> in_pairs(Sizes sizes, bool pairs_neighbours) {
  const int64_t pairs = sizes.back() / 2;
  sizes.back() = pairs_neighbours ? pairs : 2;
  sizes.push_back(pairs_neighbours ? 2 : pairs);
  return {sizes, std::ssize(sizes) - (pairs_neighbours ? 1 : 2)};
}

at::Tensor rotated_positions(const Sizes& sizes, bool pairs_neighbours) {
  const auto [paired, side] = in_pairs(sizes, pairs_neighbours);
  const at::Tensor positions = positions_in(paired);
  return at::stack({positions.select(side, 1).neg(), positions.select(side, 0)}, side).reshape(sizes);
}

bool is_table_for(const Value* table, const Value* x) {
  const Sizes sizes = sizes_of(table).value_or(Sizes());
  return !sizes.empty() && sizes.back() == fixed_sizes(x).back() && dtype_of(table) == dtype_of(x);
}

std::optional<Rotary> rotary_of(Node& straight, Node& turned, const Sizes& sizes) {
  for (const size_t x_side : {0, 1}) {
    for (const size_t rotated_side : {0, 1}) {
      Rotary rotary{straight.input(x_side), straight.input(1 - x_side), turned.input(1 - rotated_side)};
      Value* rotated = turned.input(rotated_side);
      if (sizes_of(rotary.x) != sizes || sizes_of(rotated) != sizes || rotated == rotary.x ||
          !is_table_for(rotary.cos, rotary.x) || !is_table_for(rotary.sin, rotary.x))
        continue;
      const auto movement = follow_elements(rotary.x, rotated);
      if (!movement) continue;
      rotary.pairs_neighbours = movement->positions.equal(rotated_positions(sizes, true));
      if (rotary.pairs_neighbours || movement->positions.equal(rotated_positions(sizes, false))) return rotary;
    }
  }
  return std::nullopt;
}

}  // namespace

std::optional<Rotary> as_rotary(Node& sum) {
  if (!is_unscaled(&sum, c10::aten::add) || !c10::isFloatingType(dtype_of(sum.output()).value_or(at::kLong)))
    return std::nullopt;
  const Sizes sizes = fixed_sizes(sum.output());
  Node* left = sum.input(0)->node();
  Node* right = sum.input(1)->node();
  const auto is_product = [](const Node* node) { return is_plain(node, c10::aten::mul) && node->inputs().size() == 2; };
  if (sizes.empty() || sizes.back() % 2 != 0 || !is_product(left) || !is_product(right)) return std::nullopt;
  const auto rotary = rotary_of(*left, *right, sizes);
  return rotary ? rotary : rotary_of(*right, *left, sizes);
}

// A pair (a, b) becomes a * (cos, sin) + b * (-sin, cos). Broadcasting does what the slices and their cat did.
Value* insert_rotation(Builder& builder, const Rotary& rotary) {
  const auto side_of = [&](Value* value, int64_t index) {
    const auto [paired, side] = in_pairs(fixed_sizes(value), rotary.pairs_neighbours);
    return builder.narrow(builder.reshape(value, paired), side, index, 1);
  };
  Sizes table_sizes = at::infer_size(fixed_sizes(rotary.cos), fixed_sizes(rotary.sin));
  const auto as_table = [&](Value* value) {
    return sizes_of(value) == table_sizes ? value : builder.call(c10::aten::expand, {value, table_sizes}, table_sizes);
  };
  Value* cos = as_table(rotary.cos);
  Value* sin = as_table(rotary.sin);
  const int64_t side = in_pairs(table_sizes, rotary.pairs_neighbours).second;
  Value* minus_sin = builder.call(c10::aten::neg, {side_of(sin, 0)}, fixed_sizes(side_of(sin, 0)));
  Value* for_first = builder.concatenate(side_of(cos, 0), side_of(sin, 1), side);
  Value* for_second = builder.concatenate(minus_sin, side_of(cos, 1), side);
  const Sizes paired = in_pairs(fixed_sizes(rotary.x), rotary.pairs_neighbours).first;
  Value* first = builder.call(c10::aten::mul, {side_of(rotary.x, 0), for_first}, paired);
  return builder.reshape(builder.call(c10::aten::addcmul, {first, side_of(rotary.x, 1), for_second}, paired),
                         fixed_sizes(rotary.x));
}

bool fuse_rotary_embeddings(Graph& graph) {
  Builder builder(graph);
  bool changed = false;
  for (Node* node : top_nodes(graph)) {
    const std::optional<Rotary> rotary = as_rotary(*node);
    if (!rotary) continue;
    builder.move_before(*node);
    replace(node->output(), insert_rotation(builder, *rotary));
    changed = true;
  }
  return changed;
}

}  // namespace mpsrun
