// Gives a model's layers packed weights: those that its file stores so, and those that --quantize asks for.
#pragma once

#include "graph/quantize/weight_reader.h"

namespace mpsrun {

// A floating weight of the file, and what has taken its place.
struct QuantizedWeight {
  std::vector<std::string> paths;  // A tied weight has several, and a constant of the graph none.
  bool is_transposed = false;      // The packed rows are its columns.
  size_t bytes_before = 0;
  PackedWeight packed;
};

// For all copies of one model, which share the packed weights.
class Packer {
 public:
  // With 0 bits, nothing is rounded.
  explicit Packer(int64_t bits) : bits_(bits) {}

  // Replaces these methods, which must be the only ones that are called from now on.
  void pack(const torch::jit::Module& module, const std::vector<std::string>& names);

  const std::vector<QuantizedWeight>& quantized() const { return quantized_; }

 private:
  void quantize(const std::vector<WeightedLayer>& layers, const std::vector<Program>& methods);
  void adopt_stored_weights(const std::vector<WeightedLayer>& layers);

  int64_t bits_;
  std::vector<std::optional<PackedWeight>> by_layer_;  // In the order in which every copy has them.
  std::vector<QuantizedWeight> quantized_;
};

}  // namespace mpsrun
