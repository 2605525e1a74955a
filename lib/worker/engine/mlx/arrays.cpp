#include "engine/mlx/arrays.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/empty_strided.h>
#include <c10/util/strides.h>

#include "engine/mlx/operations.h"

namespace mpsrun {
namespace {

int64_t transferred = 0;

struct WeightMemory {
  lowering::ArrayHandle array;
  MlxTarget mlx;
  c10::ScalarType dtype;
};

bool is_on_mlx(const at::Tensor& tensor) { return mlx_elements_of(tensor) != nullptr; }

bool can_move_to_mlx(const at::Tensor& tensor) {
  return !is_on_mlx(tensor) && objection_to_tensor(tensor).empty() && tensor.numel() > 0;
}

lowering::ArrayHandle upload(const at::Tensor& row_major, const MlxTarget& mlx) {
  transferred += static_cast<int64_t>(row_major.nbytes());
  return mlx.library->upload(row_major.const_data_ptr(), lowered_variable(row_major, 0), mlx.target);
}

}  // namespace

const lowering::ArrayHandle& MlxElements::array() const {
  if (!array_) throw std::runtime_error("an earlier call failed while it updated this tensor");
  return array_;
}

at::Tensor MlxElements::download(const at::Tensor& like) const {
  const auto with_its_strides = [&](const at::Tensor& row_major) {
    return at::empty_strided(like.sizes(), like.strides(), like.scalar_type()).copy_(row_major);
  };
  if (host_.defined()) return with_its_strides(host_);
  const at::Tensor row_major = at::empty(like.sizes(), like.scalar_type());
  array()->copy_to(row_major.data_ptr());
  transferred += static_cast<int64_t>(row_major.nbytes());
  return row_major.strides().equals(like.strides()) ? row_major : with_its_strides(row_major);
}

at::Tensor tensor_on_mlx(MlxElements elements, at::IntArrayRef sizes, at::IntArrayRef strides, c10::ScalarType dtype) {
  at::Tensor tensor = at::empty_strided(sizes, strides, at::dtype(dtype).device(at::kMeta));
  attach<std::shared_ptr<ForeignElements>>(tensor, nullptr, std::make_shared<MlxElements>(std::move(elements)));
  return tensor;
}

lowering::ArrayHandle array_of(const at::Tensor& tensor, const MlxTarget& mlx) {
  if (const MlxElements* elements = mlx_elements_of(tensor)) return elements->array();
  const lowering::ArrayHandle weight = tensor.is_contiguous() ? array_of_weight(tensor) : nullptr;
  return weight ? weight : upload(tensor.resolve_neg().contiguous(), mlx);
}

bool is_known_on_host(const at::Tensor& tensor) {
  return !is_on_mlx(tensor) || mlx_elements_of(tensor)->on_host().defined();
}

Stack moved_to_mlx(const Stack& values, ValueKind kind, const MlxTarget& mlx) {
  const std::vector<at::Tensor> tensors = tensors_in(values);
  if (std::ranges::none_of(tensors, can_move_to_mlx) || !are_apart(without_repeats(tensors))) return values;
  return map_tensors(values, [&](const at::Tensor& tensor) {
    if (!can_move_to_mlx(tensor)) return tensor;
    const at::Tensor row_major = tensor.detach().resolve_neg().contiguous();
    return tensor_on_mlx(MlxElements(upload(row_major, mlx), kind == ValueKind::Inputs ? row_major : at::Tensor()),
                         tensor.sizes(), tensor.strides(), tensor.scalar_type());
  });
}

Stack moved_to_host(const Stack& values) {
  if (std::ranges::none_of(tensors_in(values), is_on_mlx)) return values;
  return map_tensors(values, [](const at::Tensor& tensor) { return is_on_mlx(tensor) ? on_cpu(tensor) : tensor; });
}

at::Tensor new_weight_in_mlx_memory(at::IntArrayRef sizes, c10::ScalarType dtype, const MlxTarget& mlx) {
  at::Tensor weight = at::empty(sizes, dtype);
  const lowering::ArrayHandle array = mlx.library->upload(nullptr, lowered_variable(weight, 0), mlx.target);
  attach(weight, array->elements(), WeightMemory{array, mlx, dtype});
  return weight;
}

lowering::ArrayHandle array_of_weight(const at::Tensor& weight) {
  const WeightMemory* memory = attached<WeightMemory>(weight);
  if (memory == nullptr || weight.scalar_type() != memory->dtype || weight.is_neg() || weight.numel() == 0)
    return nullptr;
  if (!weight.is_contiguous() && (weight.dim() != 2 || !weight.t().is_contiguous())) return nullptr;
  const std::vector<int64_t> strides =
      weight.is_contiguous() ? at::IntArrayRef(c10::contiguous_strides(weight.sizes())).vec() : weight.strides().vec();
  return memory->mlx.library->view_of(memory->array, lowered_variable(weight, 0), strides, weight.storage_offset(),
                                      memory->mlx.target);
}

int64_t bytes_transferred() { return transferred; }

}  // namespace mpsrun
