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

struct Tensor {
  int64_t id = 0;
  std::vector<int64_t> shape;
  Dtype dtype = Dtype::Float32;
  std::shared_ptr<void> constant{};  // Its elements in row-major order, if they never change.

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

struct Trace {
  std::vector<Tensor> inputs;
  std::vector<Operation> operations;
  std::vector<Tensor> outputs;
};

struct Target {
  bool is_gpu = false;
  bool is_emulated = false;  // On the CPU, with the steps that a GPU would take, but without fusion.
  bool convolves_in_tf32 = false;
};

// A value that ATen would throw for, and MLX would not.
struct Violation {
  std::string message;
  std::string where;
};

// A trace as one compiled function. It belongs to the thread that made it.
class Function {
 public:
  virtual ~Function() = default;

  // One evaluation, from and to row-major memory on the host. Throws what MLX throws.
  virtual std::optional<Violation> run(const std::vector<void*>& inputs, const std::vector<void*>& outputs) = 0;

  // Those of MLX that computed or copied in the last call, after fusion.
  virtual int64_t primitives() const = 0;
};

class Library {
 public:
  virtual ~Library() = default;

  virtual std::string version() const = 0;

  // As --device names it: "mps" or "cuda". Empty if this build of MLX finds no GPU.
  virtual std::string gpu() const = 0;

  virtual bool has_handler(const std::string& name) const = 0;

  // Why the operation cannot be lowered, by a dry run of its handler. Empty if it can.
  virtual std::string objection_to(const Operation& operation, Target target) const = 0;

  virtual std::unique_ptr<Function> compile(Trace trace, Target target) const = 0;

  // The most that MLX's arrays have held since the last time that this was asked.
  virtual int64_t take_peak_bytes() const = 0;
};

// The module's one symbol is a function that returns its Library.
inline constexpr const char* entry_point = "mpsrun_mlx_library";

}  // namespace mpsrun::lowering
