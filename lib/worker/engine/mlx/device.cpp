#include "engine/mlx/device.h"

#include <ATen/ops/arange.h>
#include <dlfcn.h>

#include <climits>
#include <mutex>

#include "base/text.h"
#include "device/host.h"
#include "engine/mlx/operations.h"
#include "engine/mlx/plans.h"
#include "graph/ir/whole_graph.h"
#include "graph/runtime/evaluate.h"
#include "graph/runtime/exceptions.h"

namespace mpsrun {
namespace {

// Its symbols stay its own, or libtorch could bind to MLX's far slower BLAS.
const lowering::Library& load_library() {
  void* module = dlopen(concat(loader_origin(), "/mpsrun-mlx.so").c_str(), RTLD_NOW | RTLD_LOCAL);
  void* entry = module == nullptr ? nullptr : dlsym(module, lowering::entry_point);
  if (entry == nullptr) {
    throw Error(ExitCode::DeviceUnusable, concat("this build of mpsrun cannot load MLX: ", dlerror()),
                "Install mpsrun again, with its dependencies. In a checkout, run scripts/build.");
  }
  const lowering::Library& library = *reinterpret_cast<const lowering::Library* (*)()>(entry)();
  // Its C++ interface is not stable.
  if (library.version() != library.version_built_for()) {
    throw Error(ExitCode::DeviceUnusable,
                concat("mpsrun was built for MLX ", library.version_built_for(), ", and finds ", library.version()),
                "Install that version again, or give mpsrun an environment of its own, as uv tool does.");
  }
  return library;
}

MlxTarget target_on(const Device& hardware) {
  const lowering::Library& library = load_library();
  const bool is_emulated = hardware.info().emulated;
  const bool is_gpu = !hardware.is_cpu() && !is_emulated;
  if (is_gpu && (library.gpu() != hardware.type() || hardware.handle().index() > 0)) {
    throw Error(
        ExitCode::DeviceUnusable, concat("the installed MLX cannot compute on ", hardware.handle().str()),
        library.gpu().empty() ? "It finds no GPU. --device cpu runs it on the CPU." : "It takes only the first GPU.");
  }
  static std::once_flag once;  // The limits must not move while work is queued.
  if (is_gpu) std::call_once(once, [&] { library.set_up_gpu_memory(); });
  return {&library,
          {.is_gpu = is_gpu, .is_emulated = is_emulated, .convolves_in_tf32 = hardware.uses_tf32("conv")},
          is_emulated};
}

class MlxDevice : public ForeignDevice {
 public:
  explicit MlxDevice(const std::shared_ptr<const Device>& hardware)
      : ForeignDevice(hardware), mlx_(target_on(*hardware)) {}

  EngineInfo engine() const override { return {"mlx", mlx_.library->version()}; }
  bool holds(c10::ScalarType dtype) const override { return lowered_dtype(dtype).has_value(); }
  bool uses_tf32(const std::string& op) const override { return mlx_.target.convolves_in_tf32 && contains(op, "conv"); }
  int64_t take_peak_bytes() const override { return mlx_.library->take_peak_bytes(); }

  void empty_caches() const override { mlx_.library->empty_caches(); }

  void synchronize() const override {
    if (const auto violation = mlx_.library->synchronize(mlx_.target)) throw exception_for(*violation);
  }

  at::Tensor new_weight(at::IntArrayRef sizes, c10::ScalarType dtype) const override {
    const int64_t elements = c10::multiply_integers(sizes);
    const bool fits = holds(dtype) && elements > 0 && elements <= INT_MAX;
    return fits ? new_weight_in_mlx_memory(sizes, dtype, mlx_) : Device::new_weight(sizes, dtype);
  }

  // MLX would lay a convolution's kernel out anew, so only matrices gain.
  at::Tensor keep_weight(const at::Tensor& weight) const override {
    if (weight.dim() != 2 || !holds(weight.scalar_type())) return weight;
    return new_weight(weight.sizes(), weight.scalar_type()).copy_(weight);
  }

  std::shared_ptr<Interpreter> load(const Program& program, FallbackJudge judge, Bundling bundling) const override {
    MlxTarget mlx = mlx_;
    mlx.target.bundles_primitives = bundling == Bundling::On;
    return load_general_graph(program, *this, mlx, std::move(judge));
  }

  std::shared_ptr<Interpreter> load_without_waits(const Program& program) const override {
    MlxTarget mlx = mlx_;
    mlx.target.bundles_primitives = true;
    mlx.target.never_waits = true;
    return load_general_graph(program, *this, mlx, [](const std::vector<Fallback>& fallbacks) {
      throw std::logic_error(concat(op_name(*fallbacks.front().node), ": ", fallbacks.front().reason));
    });
  }

  void run_operator(const Node& original, Stack& stack) const override {
    Graph graph;
    Node* node = graph.insertNode(graph.createClone(const_cast<Node*>(&original), [&](Value* value) {
      const bool is_number = value->node()->kind() == c10::prim::Constant && is_tensor(value) &&
                             constant_tensor(value).value_or(at::Tensor()).dim() == 0;
      return is_number ? graph.insertNode(graph.createClone(value->node(), nullptr))->output()
                       : graph.addInput()->setType(value->type());
    }));
    for (const Value* output : original.outputs()) {
      if (output->hasUses()) graph.registerOutput(node->output(output->offset()));
    }
    CallValues values;
    for (size_t i = 0; i < stack.size(); ++i) values.set(node->input(i), {stack[i]});
    // Nothing is known of what writes to a view later, so views stay with libtorch.
    const GraphFacts facts{.written = {}, .dying = {}, .depends_on_layout = true};
    const MlxRegion region = trace_region(*node, *node->next(), values, facts, mlx_);
    if (region.function) {
      region.run(values, mlx_);
      stack = values.at(node->outputs());
    } else {
      evaluate(*node, stack);
    }
  }

 private:
  MlxTarget mlx_;
};

// Numbers this small are exact in any precision.
void probe(const ForeignDevice& device) {
  torch::jit::Module module("probe");
  module.define("def forward(self, x):\n  return x.mm(x)\n");
  const at::Tensor matrix = at::arange(64).remainder(5).reshape({8, 8}).to(at::kFloat);
  const auto refuse = [](const std::vector<Fallback>& fallbacks) {
    throw std::runtime_error(fallbacks.front().reason);
  };
  const Leaves result = device.load({whole_graph(module, "forward"), module}, refuse, Bundling::Off)->run({matrix}, 0);
  TORCH_CHECK(result.front().value.toTensor().equal(matrix.mm(matrix)), "a small matrix product came out wrong");
}

}  // namespace

std::unique_ptr<Device> open_mlx(const std::shared_ptr<const Device>& hardware) {
  auto device = std::make_unique<MlxDevice>(hardware);
  try {
    probe(*device);
  } catch (const std::exception& error) {
    throw Error(ExitCode::DeviceUnusable,
                concat("MLX is not usable on ", hardware->type(), ": ", explain_exception(error).message));
  }
  return device;
}

}  // namespace mpsrun
