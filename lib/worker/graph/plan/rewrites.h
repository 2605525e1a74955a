// The rewrites of a specialized graph that serve every engine. Each returns whether it changed anything, and leaves
// dead nodes behind.
//
// All are exact, up to rounding, on two conditions: they touch only tensors with fixed sizes that nothing writes to
// (`is_plain`), and the graph does not depend on layout. Each states what else it needs.
#pragma once

#include "graph/ir/graph.h"
#include "graph/plan/draft.h"

namespace mpsrun {

// Chains of views become one reshape, which also works for any strides that later rewrites bring. Copies that
// only feed one are dropped.
// Exact for views that keep the order of the elements and their dtype.
bool merge_views(Graph& graph);

// addmm and a product with a constant matrix become `linear`, which later steps know.
// Exact for constant weights.
bool raise_linear_layers(Graph& graph, const RewriteContext& context);

// So does a 1x1 convolution of one pixel.
// Exact for constant weights.
bool raise_convolutions_of_one_pixel(Graph& graph);

// RMS norm, layer norm, the GELUs, SiLU and the hard activations become one operator, however they are spelled.
// Exact if the arithmetic, multiplied out, is the operator's to 7 digits, and cancels nothing on the way. Guards keep
// infinity and overflow from the kernels that treat them in their own way.
bool raise_formulas(Graph& graph, const RewriteContext& context);

// A constant scale or shift for each feature goes into the weights of the layer or norm before it, and a constant
// factor into those of the linear layer after it.
// Exact if nothing else reads the unscaled values, and the new weights are finite and not rounded to 16 bits.
// Each scaled weight is a second copy, so the store bounds how many there are.
bool fold_scales(Graph& graph, const RewriteContext& context);

// The factors around a SiLU that no weight has taken go into the products beside it, as in CLIP's GELU.
// Exact, since a product scales before it rounds. A guard notices if a scaled value overflows in float16.
bool scale_products(Graph& graph);

// In norm(x) + linear(y), as BERT's blocks end, the layer's bias moves into the norm, so that its product can add the
// norm's result in place of it.
// Exact in float32 if only linear layers read the norm besides, and the bias is not much larger than the norm's result.
bool move_residual_biases(Graph& graph);

// softmax(q @ k * scale + masks) @ v becomes one operator of rank 4, and a mask of bools is made additive once, not in
// each layer.
// Exact if q, k and v are finite, no score overflows, and each row of the mask leaves a key open. Guards check that.
bool fuse_attention(Graph& graph);

// Queries that are scaled before attention, as Whisper's are, leave that to its kernel.
// Exact, since the kernel then has the scale that it has for any other model: one over the root of their width.
bool scale_in_attention(Graph& graph);

// Attention reads the keys and values that a group of heads shares, in place of a copy for each head. For one
// query, the heads that share them become the rows of one head, which any kernel takes.
// Exact if both are repeated alike, each head next to its copies.
bool share_grouped_heads(Graph& graph, const RewriteContext& context);

// x * cos + rotate(x) * sin takes two kernels in place of five.
// Exact if `rotate` turns each pair (a, b) into (-b, a), for pairs of neighbours or of the two halves.
bool fuse_rotary_embeddings(Graph& graph);

// A query and a key that are heads of one tensor, and are rotated by the same tables, take one rotation. They also
// share an RMS norm of each head before it, and the concatenation after one that leaves out the last features.
// Exact for constant weights of the norms. The results become slices of one tensor.
bool join_rotations(Graph& graph);

// a * b + c becomes addcmul.
// Exact for one floating dtype other than float16, where the product alone may overflow, unless the
// reference is wider.
bool fuse_multiply_adds(Graph& graph, const RewriteContext& context);

// An LSTM or GRU over one time step becomes its cells, which spares the set-up of a whole sequence.
// Exact for one direction, and no dropout or projection.
bool use_recurrent_cells(Graph& graph);

// Several copies that only move whole rows, as the shifted windows of an image do, become one index_select.
// Exact, since the indices come from running those very operators.
bool gather_rows(Graph& graph);

// Linear layers that read one input, as an attention's query, key and value do, become one.
// Exact for constant weights. The results become slices of one tensor.
bool merge_projections(Graph& graph, const RewriteContext& context);

}  // namespace mpsrun
