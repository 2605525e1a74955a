// The rewrites that suit libtorch's kernels alone. The conditions of plan/rewrites.h hold for them too.
#pragma once

#include "graph/ir/graph.h"
#include "graph/plan/draft.h"

namespace mpsrun {

// Convolutions get their weights channels-last, and so give their results in that layout.
// Exact for constant weights.
bool use_channels_last(Graph& graph, const RewriteContext& context);

// A convolution, its bias, a residual and a ReLU become one cuDNN kernel.
// Exact if no NaN reaches the ReLU: the weights are finite, and guards bound the inputs.
bool fuse_for_cudnn(Graph& graph);

// Convolutions and linear layers get weights that oneDNN has packed, and take in what follows them.
// An activation is taken in on the same condition as for cuDNN.
bool prepack_for_onednn(Graph& graph, const RewriteContext& context);

// A pointwise operator overwrites an operand that nothing else reads. No rewrite may follow this one.
// Exact if the operand is a new tensor with the result's shape and dtype.
bool reuse_operands(Graph& graph);

}  // namespace mpsrun
