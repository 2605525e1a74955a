// A run of neighbouring nodes that is one compiled MLX function, for values of one signature.
#pragma once

#include <unordered_map>

#include "engine/mlx/arrays.h"
#include "graph/ir/program.h"

namespace mpsrun {

std::out_of_range exception_for(const lowering::Violation& violation);

// The values of one call so far.
class CallValues {
 public:
  // A constant need not have been set.
  c10::IValue at(const Value* value) const;
  Stack at(c10::ArrayRef<Value*> values) const;
  bool has(const Value* value) const { return values_.contains(value); }
  void set(c10::ArrayRef<Value*> values, Stack held);
  void erase(const Value* value) { values_.erase(value); }

 private:
  std::unordered_map<const Value*, c10::IValue> values_;
};

// All that a region assumes of the values that it reads: shapes, strides, dtypes, plain values, which tensors are
// one or share memory, and which integers the host knows.
std::string region_signature(const Stack& values);

struct MlxRegion {
  struct Output {
    std::vector<int64_t> sizes;
    std::vector<int64_t> strides;  // As libtorch would have them, if those leave no gaps.
    c10::ScalarType dtype;
    std::optional<size_t> overwrites{};  // The position of a tensor that was read, for an operator in place.
  };

  std::vector<Value*> reads;             // From before it, with those of the node that it ended at.
  std::vector<const Value*> last_reads;  // Those that nothing after it reads.
  std::string signature;
  std::vector<Node*> nodes;  // Empty if the first is left to libtorch.
  std::string objection;     // To the node that it ended at.
  int64_t operators = 0;

  std::unique_ptr<lowering::Function> function;  // Null if nothing is computed.
  std::vector<size_t> inputs;                    // Positions among the tensors that are read.
  std::vector<Output> outputs;
  std::vector<lowering::Donation> donations;
  bool keeps_arrays = false;  // Otherwise its outputs go to the host.

  // What later nodes read. Each tensor in them is a constant, or stands for a position among the tensors that are read,
  // followed by the outputs.
  std::vector<Value*> results;
  Stack result_forms;
  std::unordered_map<const c10::TensorImpl*, size_t> positions;

  // Sets its results, and returns the bytes that MLX copied although they were donated. Throws what MLX throws, or for
  // a value that ATen would throw for.
  int64_t run(CallValues& values, const MlxTarget& mlx) const;
};

}  // namespace mpsrun
