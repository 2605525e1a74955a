// Linked into a worker that only the tests use. There the emulator is timed, on a clock that operators advance by a
// fixed cost, so that speed-ups, crossovers and tuning have exact values on any machine.
#include <ATen/record_function.h>

#include <cstdlib>

#include "base/clock.h"
#include "data/tensor/nested.h"
#include "device/device.h"

namespace mpsrun {
namespace {

// Like a GPU, the emulated device is slow to start an operator and quick to do the work.
constexpr double cpu_ms_per_operator = 0.01;
constexpr double cpu_ms_per_element = 1e-3;
constexpr double device_ms_per_operator = 1;
constexpr double device_ms_per_element = 1e-5;

double elapsed_ms = 0;
int depth = 0;

const std::string& machine() {
  static const char* const variable = std::getenv("MPSRUN_TEST_MACHINE");
  static const std::string name = variable != nullptr ? variable : "";
  return name;
}

// "drift" makes the machine slower as time passes, and "noise" makes it three times as slow now and then.
double slowdown() {
  if (machine() == "drift") return 1 + elapsed_ms / 1000;
  return machine() == "noise" && static_cast<int>(elapsed_ms / 400) % 2 == 1 ? 3 : 1;
}

std::unique_ptr<at::ObserverContext> charge(const at::RecordFunction& call) {
  if (depth++ > 0) return nullptr;
  bool on_device = false;
  bool is_on_mlx = false;
  double elements = 0;
  for (const c10::IValue& argument : call.inputs()) {
    const std::vector<at::Tensor> tensors = tensors_in(argument);
    on_device = on_device || (argument.isDevice() && !argument.toDevice().is_cpu()) ||
                !std::ranges::all_of(tensors, &at::Tensor::is_cpu);
    is_on_mlx = is_on_mlx || std::ranges::any_of(tensors, &at::Tensor::is_meta);
    for (const at::Tensor& tensor : tensors) elements += static_cast<double>(tensor.numel());
  }
  // MLX's own work is not seen here. So "slow mlx" makes libtorch's free, and the clock then runs only for MLX's
  // tensors.
  if (machine() == "slow libtorch" && is_on_mlx) return nullptr;
  if (machine() == "slow mlx" && !is_on_mlx) return nullptr;
  elapsed_ms += slowdown() * (on_device ? device_ms_per_operator + elements * device_ms_per_element
                                        : cpu_ms_per_operator + elements * cpu_ms_per_element);
  return nullptr;
}

void leave(const at::RecordFunction& /*call*/, at::ObserverContext* /*context*/) { --depth; }

}  // namespace

double now_milliseconds() {
  static const at::CallbackHandle watching = at::addThreadLocalCallback(
      at::RecordFunctionCallback(charge, leave).needsInputs(true).scopes({at::RecordScope::FUNCTION}));
  static_cast<void>(watching);
  return elapsed_ms += 1e-6;
}

// NOLINTNEXTLINE(readability-convert-member-functions-to-static)
bool Device::is_timed() const { return true; }

}  // namespace mpsrun
