#include <torch/csrc/jit/ir/constants.h>

#include "graph/plan/builder.h"
#include "graph/plan/rewrites.h"

namespace mpsrun {
namespace {

// What holds each head once, if `value` is batch x heads x rows x columns with each head repeated in place.
Value* unrepeated(Value* value) {
  Node* maker = value->node();
  if (sizes_of(value).value_or(Sizes()).size() != 4) return nullptr;
  if (is_plain(maker, c10::aten::repeat_interleave)) {
    const double dimension = number_of(maker->input(2)).value_or(0);
    return dimension == 1 || dimension == -3 ? maker->input(0) : nullptr;
  }
  if (!is_plain(maker, c10::aten::reshape)) return nullptr;
  Node* spread = maker->input(0)->node();
  if (!is_plain(spread, c10::aten::expand) && !is_plain(spread, c10::aten::repeat)) return nullptr;
  const Sizes sizes = fixed_sizes(value);
  const Sizes once = fixed_sizes(spread->input(0));
  const bool repeats_heads = once.size() == 5 && once == Sizes{sizes[0], once[1], 1, sizes[2], sizes[3]} &&
                             fixed_sizes(spread->output()) ==
                                 Sizes{sizes[0], once[1], sizes[1] / std::max<int64_t>(once[1], 1), sizes[2], sizes[3]};
  return repeats_heads ? spread->input(0) : nullptr;
}

Value* with_rank_four(Builder& builder, Value* heads) {
  const Sizes sizes = fixed_sizes(heads);
  return builder.reshape(heads, {sizes[0], sizes[1], sizes.end()[-2], sizes.back()});
}

}  // namespace

bool share_grouped_heads(Graph& graph) {
  Builder builder(graph);
  bool changed = false;
  for (Node* node : top_nodes(graph)) {
    if (!is_plain(node, c10::aten::scaled_dot_product_attention)) continue;
    Value* keys = unrepeated(node->input(1));
    Value* values = unrepeated(node->input(2));
    if (keys == nullptr || values == nullptr || fixed_sizes(keys)[1] != fixed_sizes(values)[1]) continue;
    const Sizes queries = fixed_sizes(node->input(0));
    const auto fits_queries = [&](const Value* repeated) {
      return queries.size() == 4 && std::equal(queries.begin(), queries.begin() + 2, fixed_sizes(repeated).begin());
    };
    if (!fits_queries(node->input(1)) || !fits_queries(node->input(2))) continue;
    builder.move_before(*node);
    node->replaceInput(1, with_rank_four(builder, keys));
    node->replaceInput(2, with_rank_four(builder, values));
    const torch::jit::WithInsertPoint before(node);
    node->replaceInput(node->inputs().size() - 1, graph.insertConstant(true));  // enable_gqa
    changed = true;
  }
  return changed;
}

}  // namespace mpsrun
