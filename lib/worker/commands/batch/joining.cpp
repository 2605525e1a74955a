#include "commands/batch/joining.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/full.h>
#include <ATen/ops/stack.h>

#include "base/text.h"

namespace mpsrun {
namespace {

c10::IValue own_values(const BoundItem& item) {
  Stack values;
  for (const size_t i : item.own) values.push_back(item.arguments.values[i]);
  return c10::ivalue::Tuple::create(values);
}

Stack with_own_tensors(const BoundItem& item, const TensorMap& map) {
  Stack values = item.arguments.values;
  for (const size_t i : item.own) values[i] = map_tensors(values[i], map);
  return values;
}

int64_t samples_in(const BoundItem& item) {
  int64_t longest = 0;
  for (const at::Tensor& tensor : tensors_in(own_values(item)))
    longest = std::max(longest, tensor.dim() == 0 ? 0 : tensor.size(-1));
  return longest;
}

at::Tensor as_tensor(const Leaf& leaf) {
  if (leaf.value.isTensor()) return leaf.value.toTensor();
  if (leaf.value.isScalar()) return at::full({}, leaf.value.toScalar(), leaf.value.toScalar().type());
  throw Error(ExitCode::BadInput, concat(leaf.name, " is no number, so --chunk cannot stack it"));
}

}  // namespace

Stack join_inputs(std::span<const BoundItem> items, Joining joining) {
  const std::vector<at::Tensor> firsts = tensors_in(own_values(items.front()));
  std::map<const void*, std::vector<at::Tensor>> peers;
  for (const BoundItem& item : items) {
    const std::vector<at::Tensor> tensors = tensors_in(own_values(item));
    for (size_t i = 0; i < firsts.size(); ++i) peers[firsts[i].unsafeGetTensorImpl()].push_back(tensors.at(i));
  }
  return with_own_tensors(items.front(), [&](const at::Tensor& first) {
    const std::vector<at::Tensor>& all = peers.at(first.unsafeGetTensorImpl());
    return joining == Joining::NewDimension ? at::stack(all) : at::cat(all);
  });
}

Stack joined_shapes(const BoundItem& item, int64_t count) {
  return with_own_tensors(item, [&](const at::Tensor& tensor) {
    std::vector<int64_t> shape = tensor.sizes().vec();
    if (!shape.empty()) shape.front() *= count;
    return at::empty(shape, tensor.options().device(at::kMeta));
  });
}

std::vector<Stack> pieces_of(const BoundItem& item, std::optional<int64_t> length) {
  if (!length) return {item.arguments.values};
  const int64_t longest = samples_in(item);
  if (longest == 0) throw Error(ExitCode::BadInput, "it has no samples for --chunk to cut");
  std::vector<Stack> pieces;
  for (int64_t start = 0; start < longest; start += *length) {
    pieces.push_back(with_own_tensors(item, [&](const at::Tensor& tensor) {
      if (tensor.dim() == 0 || tensor.size(-1) != longest) return tensor;
      const at::Tensor piece = tensor.slice(-1, start, start + *length);
      return at::constant_pad_nd(piece, {0, *length - piece.size(-1)});
    }));
  }
  return pieces;
}

at::Tensor join_pieces(const at::Tensor& stacked, const BoundItem& item, int64_t length) {
  if (stacked.dim() < 2) return stacked;
  const int64_t kept = (samples_in(item) * stacked.size(-1) + length - 1) / length;
  return at::cat(stacked.unbind(), -1).slice(-1, 0, kept);
}

Leaves stack_outputs(const std::vector<Leaves>& pieces) {
  Leaves stacked = pieces.front();
  for (size_t leaf = 0; leaf < stacked.size(); ++leaf) {
    std::vector<at::Tensor> tensors;
    for (const Leaves& piece : pieces) {
      if (piece.size() == stacked.size()) tensors.push_back(as_tensor(piece[leaf]));
      if (piece.size() != stacked.size() || tensors.back().sizes() != tensors.front().sizes())
        throw Error(ExitCode::BadInput, "the outputs of its chunks differ in shape, so they cannot be stacked");
    }
    stacked[leaf].value = at::stack(tensors);
  }
  return stacked;
}

}  // namespace mpsrun
