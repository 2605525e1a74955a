// Generated tensors: "1x3x224x224", "1x128:int64:0..30521", "scalar:0.5:float16".
#pragma once

#include <ATen/core/Generator.h>
#include <ATen/core/Tensor.h>

#include <optional>
#include <string>
#include <vector>

#include "data/inputs/tensor_hint.h"

namespace mpsrun {

struct TensorSpec {
  enum class Fill : uint8_t { Unsaid, Normal, Constant, Range };

  std::vector<int64_t> shape;
  std::optional<c10::ScalarType> dtype{};
  Fill fill = Fill::Unsaid;
  c10::Scalar low{};  // Also the constant.
  c10::Scalar high{};
};

// Nothing if the text does not start like a spec. Throws BadInput if it does and is malformed.
std::optional<TensorSpec> parse_tensor_spec(const std::string& text);

bool is_mask_name(const std::string& name);

// Generates tensors from one seed, filling in what a spec leaves unsaid from what the model tells.
class TensorMaker {
 public:
  TensorMaker(TensorHints hints, uint64_t seed);

  const TensorHint& hint(const std::string& name) const;
  at::Tensor generate(TensorSpec spec, const std::string& name);

  // How the values of the tensor of this name were chosen, if it was generated.
  std::string filling_of(const std::string& name) const;

 private:
  TensorHints hints_;
  at::Generator generator_;
  std::map<std::string, std::string> fillings_;
};

}  // namespace mpsrun
