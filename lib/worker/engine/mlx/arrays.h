// MLX's arrays as tensors: those of a call, which the host does not see, and weights, which it can read in place.
#pragma once

#include "data/tensor/foreign_elements.h"
#include "data/tensor/nested.h"
#include "engine/mlx/module/library.h"
#include "graph/runtime/sketch.h"

namespace mpsrun {

struct MlxTarget {
  const lowering::Library* library = nullptr;
  lowering::Target target;
  bool has_planted_faults = false;  // Those of the emulator.
  DryRun dry_run = DryRun::Computed;
};

// The elements of a tensor that is on MLX. A store gives it another array, as a write would give it other values.
class MlxElements : public ForeignElements {
 public:
  explicit MlxElements(lowering::ArrayHandle array, at::Tensor host = {})
      : array_(std::move(array)), host_(std::move(host)) {}

  // Throws if a call took the array and failed.
  const lowering::ArrayHandle& array() const;

  // An input's elements in row-major order, until it is written. Undefined otherwise.
  const at::Tensor& on_host() const { return host_; }

  void assign(lowering::ArrayHandle array) { *this = MlxElements(std::move(array)); }
  at::Tensor download(const at::Tensor& like) const override;

 private:
  lowering::ArrayHandle array_;
  at::Tensor host_;
};

// Null for a tensor that is on the host.
inline MlxElements* mlx_elements_of(const at::Tensor& tensor) {
  return static_cast<MlxElements*>(foreign_elements_of(tensor));
}

// The strides leave no gaps, and are those that libtorch would have given it.
at::Tensor tensor_on_mlx(MlxElements elements, at::IntArrayRef sizes, at::IntArrayRef strides, c10::ScalarType dtype);

// Its own array, or a copy of a tensor of the host.
lowering::ArrayHandle array_of(const at::Tensor& tensor, const MlxTarget& mlx);

// Whether the host can read it without waiting for MLX.
bool is_known_on_host(const at::Tensor& tensor);

// With each tensor that MLX can hold moved there, unless some share memory. Inputs stay known on the host.
enum class ValueKind : uint8_t { Inputs, State };
Stack moved_to_mlx(const Stack& values, ValueKind kind, const MlxTarget& mlx);
Stack moved_to_host(const Stack& values);

// A CPU tensor in an array's memory, and the array for a dense view of one. That is null for any other tensor.
at::Tensor new_weight_in_mlx_memory(at::IntArrayRef sizes, c10::ScalarType dtype, const MlxTarget& mlx);
lowering::ArrayHandle array_of_weight(const at::Tensor& weight);

// All that has been copied to MLX's arrays and from them so far.
int64_t bytes_transferred();

}  // namespace mpsrun
