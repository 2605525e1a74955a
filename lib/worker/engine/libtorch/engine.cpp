#include "engine/libtorch/engine.h"

#include "data/tensor/dtype.h"
#include "engine/libtorch/replay.h"
#include "engine/libtorch/rewrites.h"
#include "graph/plan/guards.h"
#include "graph/plan/stores.h"

namespace mpsrun {
namespace {

constexpr int64_t fewest_convolutions = 8;

// Their replay has not been tried.
bool is_recurrent_layer(const Node* node) { return named_input(*node, "bidirectional") != nullptr; }

class LibtorchEngine : public Engine {
 public:
  LibtorchEngine(const Device& device, bool portable) : device_(device), portable_(portable) {}

  PlanSteps default_steps(const Program& specialized) const override {
    PlanSteps options = steps_for_any_engine();
    // The CPU starts a kernel at once, and would gain nothing for a copy of the weights that it reads from the file.
    options.projections = !device_.is_cpu();
    options.has_scaled_products = !device_.is_cpu();
    const VendorKernels vendor = portable_ ? VendorKernels::None : device_.vendor_kernels();
    const bool suits_cudnn = vendor == VendorKernels::Cudnn && is_dense_network_on_tensor_cores(*specialized.graph);
    options.channels_last = suits_cudnn;
    options.vendor_kernels = suits_cudnn || vendor == VendorKernels::OneDnn;
    options.replay = !portable_;
    // In float32, CUDA computes grouped heads operator by operator.
    options.has_grouped_attention = !device_.handle().is_cuda();
    // MPS has a kernel for the whole layer, and none for a cell.
    options.prefers_recurrent_cells = !portable_ && !device_.follows_mps_rules();
    return options;
  }

  std::vector<PlanSwitch> switches_to_tune() const override {
    std::vector<PlanSwitch> switches{&PlanSteps::channels_last, &PlanSteps::vendor_kernels,
                                     &PlanSteps::attention,     &PlanSteps::projections,
                                     &PlanSteps::gathers,       &PlanSteps::fused_operators};
    if (portable_) std::erase(switches, &PlanSteps::vendor_kernels);
    return switches;
  }

  void search_for_kernels(bool on) const override { device_.search_for_kernels(on); }
  bool can_search_for_kernels() const override {
    return !portable_ && device_.vendor_kernels() == VendorKernels::Cudnn;
  }

  Plan compile(PlanDraft draft, const PlanSteps& options, const Stack& inputs) const override {
    const Program& program = draft.specialized.program;
    const VendorKernels vendor = options.vendor_kernels ? device_.vendor_kernels() : VendorKernels::None;
    if (options.channels_last && vendor != VendorKernels::OneDnn) draft.apply(use_channels_last, "channels-last");
    if (vendor == VendorKernels::Cudnn) draft.apply(fuse_for_cudnn, "cuDNN fusion");
    if (vendor == VendorKernels::OneDnn) draft.apply(prepack_for_onednn, "prepacked weights");
    Guards guards = options.is_step_of_loop ? Guards() : insert_guards(*program.graph);
    draft.apply(reuse_operands);

    Plan plan = finished_plan(draft, guards);
    const Effects& effects = draft.specialized.effects;
    // Its caller makes the stores, once the guards have spoken.
    const bool returns_stores = plan.has_late_guards && plan.defers_stores;
    const auto interpreter = std::make_shared<Interpreter>(returns_stores ? writing_in_place(program) : plan.program,
                                                           device_, effects, std::move(guards));
    plan.executable = interpreter;
    const bool may_replay = options.replay && draft.specialized.replayable && !effects.changes_inputs &&
                            plan.operators > 1 && std::ranges::none_of(all_nodes(*program.graph), is_recurrent_layer);
    if (const auto replay = may_replay ? record_replay(interpreter, inputs) : nullptr) {
      plan.executable = replay;
      plan.steps.emplace_back("graph replay");
    }
    return plan;
  }

 private:
  // Tensor cores read channels last, so cuDNN would otherwise transpose around each convolution. With depthwise ones,
  // or only a few, the gain is not certain.
  bool is_dense_network_on_tensor_cores(Graph& graph) const {
    int64_t count = 0;
    for (Node* node : top_nodes(graph)) {
      const auto convolution = as_convolution(*node);
      if (!convolution) continue;
      const bool is_tf32 = convolution->weight.scalar_type() == at::kFloat && device_.uses_tf32("conv");
      if (convolution->groups != 1 || (!is_tf32 && !is_half(convolution->weight))) return false;
      ++count;
    }
    return count >= fewest_convolutions;
  }

  const Device& device_;
  bool portable_;
};

}  // namespace

std::unique_ptr<Engine> open_libtorch_engine(const Device& device, bool portable) {
  return std::make_unique<LibtorchEngine>(device, portable);
}

}  // namespace mpsrun
