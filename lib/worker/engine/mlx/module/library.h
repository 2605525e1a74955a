// The boundary of the module that links MLX. The worker loads that module only when MLX is asked for, and neither side
// sees the other's tensors.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

namespace mpsrun::lowering {

enum class Dtype : uint8_t { Bool, UInt8, Int8, Int16, Int32, Int64, Float16, BFloat16, Float32 };

// One of MLX's arrays, whose elements may not be computed yet. MLX writes over it only if nothing else holds it.
class DeviceArray {
 public:
  virtual ~DeviceArray() = default;

  // Both wait for the elements, which are in row-major order. The host can read them for as long as the array lives.
  virtual void copy_to(void* host) = 0;
  virtual void* elements() = 0;
};

using ArrayHandle = std::shared_ptr<DeviceArray>;

struct Tensor {
  int64_t id = 0;
  std::vector<int64_t> shape;
  Dtype dtype = Dtype::Float32;
  std::shared_ptr<void> constant{};  // Its elements in row-major order, if they never change.
  ArrayHandle array{};               // For a constant that MLX has already. `constant` then only tells it from others.
  bool is_on_host = false;           // For an input: the host has its elements too.

  bool operator==(const Tensor&) const = default;
};

using TensorList = std::vector<std::optional<Tensor>>;
using ArgumentValue = std::variant<std::monostate, bool, int64_t, double, std::string, std::vector<int64_t>,
                                   std::vector<double>, Tensor, TensorList>;

struct Argument {
  std::string name;  // As ATen's schema has it.
  ArgumentValue value;
  bool is_default = false;
};

// One call of an ATen operator, with the shapes and dtypes that libtorch gave its results.
struct Operation {
  std::string name;  // "relu", for aten::relu and aten::relu_.
  std::vector<Argument> arguments;
  std::vector<Tensor> results;            // Up to the last that is read.
  std::optional<Dtype> promoted_dtype{};  // Of its first two arguments.
  std::string where{};
};

// Nothing reads this input after the call, and that output is to take its memory.
struct Donation {
  size_t input = 0;
  size_t output = 0;
};

struct Trace {
  std::vector<Tensor> inputs;
  std::vector<Operation> operations;
  std::vector<Tensor> outputs;
  std::vector<Donation> donations;
};

struct Target {
  bool is_gpu = false;
  bool is_emulated = false;  // On the CPU, with the primitives that a GPU would take, but without fusion.
  bool convolves_in_tf32 = false;
  bool bundles_primitives = false;
  bool never_waits = false;
};

// A value that ATen would throw for, and MLX would not.
struct Violation {
  std::string message;
  std::string where;
};

struct Evaluation {
  std::vector<ArrayHandle> outputs;
  std::optional<Violation> violation{};
  int64_t undonated_bytes = 0;  // Something else held these inputs, so MLX copied them.
};

// A trace as one compiled function. It belongs to the thread that made it.
class Function {
 public:
  virtual ~Function() = default;

  // Before `run`, with the elements of each input that is on the host.
  virtual std::optional<Violation> check(const std::vector<const void*>& inputs) const = 0;

  // One with donations, or whose target never waits, returns at once, and leaves its violation to Library::synchronize.
  // Throws what MLX throws.
  virtual Evaluation run(std::vector<ArrayHandle> inputs) = 0;

  // Those of MLX that computed or copied in the last call, after fusion.
  virtual int64_t primitives() const = 0;
};

class Library {
 public:
  virtual ~Library() = default;

  virtual std::string version() const = 0;
  virtual std::string version_built_for() const = 0;

  // As --device names it: "mps" or "cuda". Empty if this build of MLX finds no GPU.
  virtual std::string gpu() const = 0;

  virtual bool has_handler(const std::string& name) const = 0;

  // Why the operation cannot be lowered, by a dry run of its handler. Empty if it can.
  virtual std::string objection_to(const Operation& operation, Target target) const = 0;

  virtual std::unique_ptr<Function> compile(Trace trace, Target target) const = 0;

  // A copy of row-major elements. Without any, it has no values yet.
  virtual ArrayHandle upload(const void* elements, const Tensor& tensor, Target target) const = 0;

  // Of an array from `upload`, without a copy.
  virtual ArrayHandle view_of(const ArrayHandle& whole, const Tensor& tensor, const std::vector<int64_t>& strides,
                              int64_t offset, Target target) const = 0;

  // Waits for every function that has run. Gives the first violation that none of them has reported.
  virtual std::optional<Violation> synchronize(Target target) const = 0;

  // Bounds the buffers that MLX keeps for later arrays, and lets Metal keep those in use resident.
  virtual void set_up_gpu_memory() const = 0;

  // Frees the memory that MLX keeps for later arrays.
  virtual void empty_caches() const = 0;

  // The most that MLX's arrays have held since the last time that this was asked.
  virtual int64_t take_peak_bytes() const = 0;
};

// The module's one symbol is a function that returns its Library.
inline constexpr const char* entry_point = "mpsrun_mlx_library";

}  // namespace mpsrun::lowering
