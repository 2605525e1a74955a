// A device on which another library than libtorch computes, as MLX does. A call's tensors are that library's arrays.
// Its graph needs no placement: libtorch's CPU works out shapes for it, and runs what it leaves out.
#pragma once

#include "graph/runtime/interpreter.h"

namespace mpsrun {

// An operator that the library has left to libtorch's CPU.
struct Fallback {
  const Node* node = nullptr;
  std::string reason;
  bool takes_float64 = false;
  bool makes_float64 = false;
};

// Hears of a call's fallbacks, unless it has accepted all of them before. It throws to refuse the call.
using FallbackJudge = std::function<void(const std::vector<Fallback>&)>;

// The step "bundled primitives", which otherwise only a plan takes.
enum class Bundling : uint8_t { Off, On };

class ForeignDevice : public Device {
 public:
  explicit ForeignDevice(std::shared_ptr<const Device> hardware)
      : Device(at::kCPU, hardware->info()), hardware_(std::move(hardware)) {}

  bool is_cpu() const override { return false; }
  const Device& with_libtorch() const override { return *hardware_; }
  std::optional<int64_t> memory_limit() const override { return hardware_->memory_limit(); }

  // For inputs of any shape.
  virtual std::shared_ptr<Interpreter> load(const Program& program, FallbackJudge judge, Bundling bundling) const = 0;

  // For a small program of our own, whose calls return at once.
  virtual std::shared_ptr<Interpreter> load_without_waits(const Program& program) const = 0;

  // One operator by itself, with its arguments as the whole stack.
  virtual void run_operator(const Node& node, Stack& stack) const = 0;

  // The most that the library has held since the last time that this was asked.
  virtual int64_t take_peak_bytes() const = 0;

 private:
  std::shared_ptr<const Device> hardware_;
};

// Null if libtorch computes there.
inline const ForeignDevice* as_foreign(const Device& device) { return dynamic_cast<const ForeignDevice*>(&device); }

// What an interceptor calls to get the device's own result, where `kernel` would give libtorch's.
void run_operator_on(const Device& device, const Node& node, Stack& stack, torch::jit::Operation& kernel);

// A foreign device leaves a node with this mark, and its copies, to libtorch's CPU.
void keep_on_host(Node& node);
bool is_kept_on_host(const Node& node);

}  // namespace mpsrun
