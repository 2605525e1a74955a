// A run of neighbouring nodes that is one compiled MLX function, for values of one signature.
#pragma once

#include <unordered_map>

#include "engine/mlx/module/library.h"
#include "graph/ir/program.h"

namespace mpsrun {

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

// All that a region assumes of the values that it reads: shapes, strides, dtypes, plain values, and which tensors are
// one.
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

  // What later nodes read. Each tensor in them is a constant, or stands for a position among the tensors that are read,
  // followed by the outputs.
  std::vector<Value*> results;
  Stack result_forms;
  std::unordered_map<const c10::TensorImpl*, size_t> positions;

  // Sets its results. Throws what MLX throws, or for a value that ATen would throw for.
  void run(CallValues& values) const;
};

}  // namespace mpsrun
