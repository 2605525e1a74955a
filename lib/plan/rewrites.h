// Rewrites of a specialized graph. Each returns whether it changed anything, and leaves dead nodes behind.
#pragma once

#include "model/graph.h"

namespace mpsrun {

// Chains of views become one reshape, which also works for any strides that later rewrites bring.
bool merge_views(Graph& graph);

// softmax(q @ k * scale + mask) @ v becomes one operator, and a mask of bools is made additive once, not in each layer.
bool fuse_attention(Graph& graph);

// Linear layers that read one input, as an attention's query, key and value do, become one.
bool merge_projections(Graph& graph);

// Convolutions get their weights channels-last, and so give their results in that layout.
bool use_channels_last(Graph& graph);

// A convolution, its bias, a residual and a ReLU become one cuDNN kernel.
bool fuse_for_cudnn(Graph& graph);

// Convolutions and linear layers get weights that oneDNN has packed, and take in what follows them.
bool prepack_for_onednn(Graph& graph);

// A pointwise operator overwrites an operand that nothing else reads. No rewrite may follow this one.
bool reuse_operands(Graph& graph);

}  // namespace mpsrun
