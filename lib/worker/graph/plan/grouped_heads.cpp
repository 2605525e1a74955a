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

constexpr size_t mask_input = 3;

// Then it does not matter which head a row of the queries belongs to.
bool has_one_query_and_one_mask(const Node& attention) {
  const Value* mask = attention.input(mask_input);
  const Sizes sizes = sizes_of(mask).value_or(Sizes());
  const bool serves_all_heads = mask->mustBeNone() || (sizes_of(mask) && (sizes.size() < 3 || sizes.end()[-3] == 1));
  return serves_all_heads && fixed_sizes(attention.input(0))[2] == 1 &&
         torch::jit::constant_as<bool>(named_input(attention, "is_causal")) == false &&
         number_of(named_input(attention, "dropout_p")) == 0;
}

void set_grouped(Node& attention, bool is_grouped) {
  const torch::jit::WithInsertPoint before(&attention);
  attention.replaceInput(attention.inputs().size() - 1, attention.owningGraph()->insertConstant(is_grouped));
}

bool drop_repeats(Builder& builder, Node& attention) {
  Value* keys = unrepeated(attention.input(1));
  Value* values = unrepeated(attention.input(2));
  if (keys == nullptr || values == nullptr || fixed_sizes(keys)[1] != fixed_sizes(values)[1]) return false;
  const Sizes queries = fixed_sizes(attention.input(0));
  const auto fits_queries = [&](const Value* repeated) {
    return std::equal(queries.begin(), queries.begin() + 2, fixed_sizes(repeated).begin());
  };
  if (!fits_queries(attention.input(1)) || !fits_queries(attention.input(2))) return false;
  attention.replaceInput(1, with_rank_four(builder, keys));
  attention.replaceInput(2, with_rank_four(builder, values));
  set_grouped(attention, true);
  return true;
}

bool turn_heads_into_rows(Builder& builder, Node& attention) {
  const Sizes queries = fixed_sizes(attention.input(0));
  const Sizes keys = sizes_of(attention.input(1)).value_or(Sizes());
  const Sizes values = sizes_of(attention.input(2)).value_or(Sizes());
  if (torch::jit::constant_as<bool>(attention.inputs().back()) != true || keys.size() != 4 || values.size() != 4 ||
      keys[0] != queries[0] || keys[1] != values[1] || keys[1] == queries[1])
    return false;
  const Sizes result = fixed_sizes(attention.output());
  Sizes in_rows{queries[0], keys[1], queries[1] / keys[1], queries[3]};
  attention.replaceInput(0, builder.reshape(attention.input(0), in_rows));
  set_grouped(attention, false);
  in_rows.back() = result.back();
  Value* output = attention.output();
  output->setType(output->type()->expectRef<c10::TensorType>().withSizes(in_rows));
  builder.move_before(*attention.next());
  Value* in_heads = builder.reshape(output, result);
  output->replaceAllUsesAfterNodeWith(in_heads->node(), in_heads);
  return true;
}

}  // namespace

bool share_grouped_heads(Graph& graph, const RewriteContext& context) {
  Builder builder(graph);
  bool changed = false;
  for (Node* node : top_nodes(graph)) {
    if (!is_plain(node, c10::aten::scaled_dot_product_attention) || fixed_sizes(node->input(0)).size() != 4) continue;
    builder.move_before(*node);
    const bool takes_rows = has_one_query_and_one_mask(*node);
    if (takes_rows || context.steps.has_grouped_attention) changed = drop_repeats(builder, *node) || changed;
    if (takes_rows) changed = turn_heads_into_rows(builder, *node) || changed;
  }
  return changed;
}

}  // namespace mpsrun
