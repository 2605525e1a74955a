#include "jobs/batch/joining.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/full.h>
#include <ATen/ops/stack.h>

#include "base/text.h"

namespace mpsrun {
namespace {

c10::IValue own_values(const Work& work) {
  Stack values;
  for (const size_t i : work.own) values.push_back(work.arguments.values[i]);
  return c10::ivalue::Tuple::create(values);
}

Stack with_own_tensors(const Work& work, const TensorMap& map) {
  Stack values = work.arguments.values;
  for (const size_t i : work.own) values[i] = map_tensors(values[i], map);
  return values;
}

at::Tensor as_tensor(const Leaf& leaf) {
  if (leaf.value.isTensor()) return leaf.value.toTensor();
  if (leaf.value.isScalar()) return at::full({}, leaf.value.toScalar(), leaf.value.toScalar().type());
  throw Error(ExitCode::BadInput, concat(leaf.name, " is no number, so --chunk cannot stack it"));
}

}  // namespace

Stack join_inputs(std::span<const Work> items, Joining joining) {
  const std::vector<at::Tensor> firsts = tensors_in(own_values(items.front()));
  std::map<const void*, std::vector<at::Tensor>> peers;
  for (const Work& work : items) {
    const std::vector<at::Tensor> tensors = tensors_in(own_values(work));
    for (size_t i = 0; i < firsts.size(); ++i) peers[firsts[i].unsafeGetTensorImpl()].push_back(tensors.at(i));
  }
  return with_own_tensors(items.front(), [&](const at::Tensor& first) {
    const std::vector<at::Tensor>& all = peers.at(first.unsafeGetTensorImpl());
    return joining == Joining::NewDimension ? at::stack(all) : at::cat(all);
  });
}

std::vector<Leaves> split_outputs(const Leaves& outputs, size_t count, Joining joining) {
  std::vector<Leaves> shares(count, outputs);
  const auto items = static_cast<int64_t>(count);
  for (size_t leaf = 0; leaf < outputs.size(); ++leaf) {
    if (!outputs[leaf].value.isTensor()) continue;
    const at::Tensor& whole = outputs[leaf].value.toTensor();
    const int64_t rows = whole.dim() == 0 ? 0 : whole.size(0) / items;
    TORCH_CHECK(rows > 0 && whole.size(0) == rows * items && (joining == Joining::Concatenate || rows == 1),
                outputs[leaf].name, " has no row for each item");
    for (int64_t i = 0; i < items; ++i)
      shares[i][leaf].value = joining == Joining::NewDimension ? whole[i] : whole.narrow(0, i * rows, rows);
  }
  return shares;
}

std::vector<Stack> pieces_of(const Work& work, std::optional<int64_t> length) {
  if (!length) return {work.arguments.values};
  int64_t longest = 0;
  for (const at::Tensor& tensor : tensors_in(own_values(work)))
    longest = std::max(longest, tensor.dim() == 0 ? 0 : tensor.size(-1));
  if (longest == 0) throw Error(ExitCode::BadInput, "it has no samples for --chunk to cut");
  std::vector<Stack> pieces;
  for (int64_t start = 0; start < longest; start += *length) {
    pieces.push_back(with_own_tensors(work, [&](const at::Tensor& tensor) {
      if (tensor.dim() == 0 || tensor.size(-1) != longest) return tensor;
      const at::Tensor piece = tensor.slice(-1, start, start + *length);
      return at::constant_pad_nd(piece, {0, *length - piece.size(-1)});
    }));
  }
  return pieces;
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
