#include "engine/mlx/module/library.h"

#include <mlx/backend/metal/metal.h>
#include <mlx/memory.h>
#include <mlx/transforms.h>
#include <mlx/version.h>

#include <cstdlib>
#include <utility>

#include "engine/mlx/module/compiled_trace.h"
#include "engine/mlx/module/device_arrays.h"
#include "engine/mlx/module/devices.h"
#include "engine/mlx/module/handlers.h"
#include "engine/mlx/module/pending_checks.h"

namespace mpsrun::lowering {
namespace {

class MlxLibrary : public Library {
 public:
  MlxLibrary() {
    // Matrix units would otherwise multiply float32 with fewer digits.
    setenv("MLX_ENABLE_TF32", "0", 1);
    // Metal's Winograd kernels round their intermediates to the input's dtype, and spread a NaN over a tile.
    setenv("MLX_CONV_WINOGRAD", "0", 0);
    // MLX builds each call's CUDA graph anew, which takes longer than launching its kernels.
    setenv("MLX_USE_CUDA_GRAPHS", "0", 0);
  }

  std::string version() const override { return mx::version(); }

  std::string version_built_for() const override {
    using std::to_string;
    return to_string(MLX_VERSION_MAJOR) + '.' + to_string(MLX_VERSION_MINOR) + '.' + to_string(MLX_VERSION_PATCH);
  }

  std::string gpu() const override {
    if (!mx::is_available(mx::Device::gpu)) return {};
    return mx::metal::is_available() ? "mps" : "cuda";
  }

  bool has_handler(const std::string& name) const override { return all_handlers().find(name) != nullptr; }

  std::string objection_to(const Operation& operation, Target target) const override {
    use(target);
    Constants constants(true);
    Scope scope{constants, target};
    for (const Tensor& operand : operands_of(operation))
      scope.tensors.emplace(operand.id, Lowered{placeholder_for(operand)});
    try {
      lower_operation(operation, scope);
      return {};
    } catch (const std::exception& error) {
      return error.what();
    }
  }

  std::unique_ptr<Function> compile(Trace trace, Target target) const override {
    return compile_trace(std::move(trace), target);
  }

  ArrayHandle upload(const void* elements, const Tensor& tensor, Target target) const override {
    return handle_of(uploaded(elements, tensor, target), target);
  }

  ArrayHandle view_of(const ArrayHandle& whole, const Tensor& tensor, const std::vector<int64_t>& strides,
                      int64_t offset, Target target) const override {
    use(target);
    const mx::Strides steps(strides.begin(), strides.end());
    Array view = mx::as_strided(array_behind(whole), mlx_shape(tensor.shape), steps, offset);
    mx::eval(view);
    return handle_of(view, target);
  }

  std::optional<Violation> synchronize(Target target) const override {
    use(target);
    if (std::exchange(has_unfinished_work(), false)) mx::synchronize();
    return first_pending_violation();
  }

  void set_up_gpu_memory() const override {
    const bool is_metal = mx::metal::is_available();
    const size_t usable = std::get<size_t>(
        mx::device_info(mx::Device::gpu).at(is_metal ? "max_recommended_working_set_size" : "total_memory"));
    // It reuses a buffer only for nearly the same size, so inputs of many sizes would fill the GPU.
    mx::set_cache_limit(usable / 8);
    // The limit starts at 0, and macOS then pages out a large model's weights between two steps.
    mx::set_wired_limit(usable);
  }

  void empty_caches() const override { mx::clear_cache(); }

  int64_t take_peak_bytes() const override {
    const size_t bytes = mx::get_peak_memory();
    mx::reset_peak_memory();
    return static_cast<int64_t>(bytes);
  }
};

}  // namespace

extern "C" __attribute__((visibility("default"))) const Library* mpsrun_mlx_library() {
  static const MlxLibrary library;
  return &library;
}

}  // namespace mpsrun::lowering
