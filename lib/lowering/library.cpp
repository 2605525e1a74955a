#include "lowering/library.h"

#include <mlx/backend/metal/metal.h>
#include <mlx/compile.h>
#include <mlx/memory.h>
#include <mlx/primitives.h>
#include <mlx/transforms.h>
#include <mlx/version.h>

#include <algorithm>
#include <cstdlib>
#include <unordered_set>

#include "lowering/handlers.h"
#include "lowering/host_memory.h"

namespace mpsrun::lowering {
namespace {

void use(Target target) { mx::set_default_device(target.is_gpu ? mx::Device::gpu : mx::Device::cpu); }

void lower_operation(const Operation& operation, Scope& scope) {
  Call call(operation, scope);
  for (const Tensor& result : operation.results)
    refuse_unless(std::ranges::count(result.shape, 0) == 0, "its result is empty");
  const Results results = (*all_handlers().find(operation.name))(call);
  call.refuse_unread_arguments();
  refuse_unless(results.arrays.size() >= operation.results.size(), "its handler gives only the first of its results");
  for (size_t i = 0; i < operation.results.size(); ++i) {
    const Tensor& wanted = operation.results[i];
    const Array cast = mx::astype(results.arrays[i], mlx_dtype(wanted.dtype));
    const bool is_channels_last = i == 0 && results.first_is_channels_last;
    const Array ordered = is_channels_last ? mx::moveaxis(cast, -1, 1) : cast;
    Lowered lowered{mx::reshape(ordered, call.shape(i))};
    if (is_channels_last && ordered.shape() == call.shape(i) && cast.ndim() > 2) lowered.channels_last = cast;
    scope.tensors.insert_or_assign(wanted.id, lowered);
  }
}

// One result of each primitive that these arrays still need.
Arrays steps_towards(Arrays pending) {
  std::unordered_set<uintptr_t> seen;
  Arrays steps;
  while (!pending.empty()) {
    const Array array = pending.back();
    pending.pop_back();
    if (!array.has_primitive() || !seen.insert(array.primitive_id()).second) continue;
    steps.push_back(array);
    pending.insert(pending.end(), array.inputs().begin(), array.inputs().end());
  }
  return steps;
}

bool is_no_view(const Array& step) {
  static const std::set<std::string_view> views{"AsStrided", "Broadcast", "ExpandDims", "Flatten",   "Reshape",
                                                "Slice",     "Split",     "Squeeze",    "Transpose", "Unflatten"};
  return !views.contains(step.primitive().name());
}

// A product is, and most models end in one.
Array in_row_major_order(const Array& array) {
  const std::string_view maker = array.has_primitive() ? array.primitive().name() : "";
  return maker == "AddMM" || maker == "Matmul" ? array : mx::contiguous(array);
}

// A Metal kernel takes 31 buffers, of which a fused one needs 3 for itself. MLX finds that out only as it evaluates.
bool has_too_many_buffers(const Array& step) {
  constexpr size_t most_operands = 28;
  return std::string_view(step.primitive().name()).starts_with("Compiled") &&
         step.inputs().size() + step.outputs().size() > most_operands;
}

class CompiledTrace : public Function {
 public:
  CompiledTrace(Trace trace, Target target) : trace_(std::move(trace)), target_(target) {
    use(target_);
    // These first passes convert the constants.
    Arrays placeholders;
    for (const Tensor& input : trace_.inputs) placeholders.push_back(placeholder_for(input));
    for (const bool may_assume : {false, true}) lower_trace(placeholders, may_assume);
    constant_arrays_ = constants_.all();
  }

  std::optional<Violation> run(const std::vector<void*>& inputs, const std::vector<void*>& outputs) override {
    use(target_);
    // While these are held, MLX cannot take the host's memory for a result.
    Arrays arrays;
    for (size_t i = 0; i < inputs.size(); ++i) arrays.push_back(input_array(inputs[i], trace_.inputs[i], target_));
    arrays.insert(arrays.end(), constant_arrays_.begin(), constant_arrays_.end());
    if (!compiled_) compile_for(arrays, true);
    Arrays results = evaluate(arrays);
    if (!assumptions_hold(results)) {
      compile_for(arrays, false);
      results = evaluate(arrays);
    }
    for (size_t i = 0; i < violations_.size(); ++i) {
      if (!results[outputs.size() + i].item<bool>()) return violations_[i];
    }
    for (size_t i = 0; i < outputs.size(); ++i) copy_to_host(results[i], outputs[i], target_);
    return std::nullopt;
  }

  int64_t primitives() const override { return primitives_; }

 private:
  Arrays evaluate(const Arrays& arrays) const {
    Arrays results = compiled_(arrays);
    mx::eval(results);
    if (!std::ranges::all_of(results, [](const Array& result) { return result.flags().row_contiguous; }))
      throw std::logic_error("MLX gave a result that is not in row-major order");
    return results;
  }

  bool assumptions_hold(const Arrays& results) const {
    const auto first = results.begin() + std::ssize(trace_.outputs) + std::ssize(violations_);
    return std::all_of(first, results.end(), [](const Array& holds) { return holds.item<bool>(); });
  }

  void compile_for(const Arrays& arrays, bool may_assume) {
    const auto steps_when = [&](bool fuses) {
      mx::set_compile_mode(fuses ? mx::CompileMode::enabled : mx::CompileMode::no_fuse);
      compiled_ = mx::compile(std::function([this, may_assume](const Arrays& inputs) {
        constants_.stand_in({inputs.begin() + std::ssize(trace_.inputs), inputs.end()});
        return lower_trace(inputs, may_assume);
      }));
      return steps_towards(compiled_(arrays));
    };
    // MLX's own variable would be overruled otherwise.
    Arrays steps = steps_when(target_.fuses && std::getenv("MLX_DISABLE_COMPILE") == nullptr);
    if (std::ranges::any_of(steps, has_too_many_buffers)) steps = steps_when(false);
    primitives_ = std::ranges::count_if(steps, is_no_view);
  }

  // The outputs, and then whether each requirement and each assumption holds.
  Arrays lower_trace(const Arrays& inputs, bool may_assume) {
    Scope scope{.constants = constants_, .may_assume = may_assume};
    for (size_t i = 0; i < trace_.inputs.size(); ++i) scope.tensors.emplace(trace_.inputs[i].id, Lowered{inputs[i]});
    for (const Operation& operation : trace_.operations) lower_operation(operation, scope);
    Arrays results;
    for (const Tensor& output : trace_.outputs)
      results.push_back(in_row_major_order(scope.tensors.at(output.id).array));
    violations_.clear();
    for (const auto& [holds, violation] : scope.requirements) {
      results.push_back(holds);
      violations_.push_back(violation);
    }
    for (const Assumption& assumption : scope.assumptions) results.push_back(assumption.holds);
    return results;
  }

  Trace trace_;
  Target target_;
  Constants constants_{false};
  Arrays constant_arrays_;
  std::vector<Violation> violations_;
  std::function<Arrays(const Arrays&)> compiled_;
  int64_t primitives_ = 0;
};

class MlxLibrary : public Library {
 public:
  MlxLibrary() {
    // Matrix units would otherwise multiply float32 with fewer digits.
    setenv("MLX_ENABLE_TF32", "0", 1);
    // Metal's Winograd kernels round their intermediates to the input's dtype, and spread a NaN over a tile.
    setenv("MLX_CONV_WINOGRAD", "0", 0);
  }

  std::string version() const override { return mx::version(); }

  std::string gpu() const override {
    if (!mx::is_available(mx::Device::gpu)) return {};
    return mx::metal::is_available() ? "mps" : "cuda";
  }

  bool has_handler(const std::string& name) const override { return all_handlers().find(name) != nullptr; }

  std::string objection_to(const Operation& operation, Target target) const override {
    use(target);
    Constants constants(true);
    Scope scope{constants};
    const auto declare = [&](const Tensor& tensor) {
      scope.tensors.emplace(tensor.id, Lowered{placeholder_for(tensor)});
    };
    for (const Argument& argument : operation.arguments) {
      if (const auto* tensor = std::get_if<Tensor>(&argument.value)) declare(*tensor);
      if (!std::holds_alternative<TensorList>(argument.value)) continue;
      for (const std::optional<Tensor>& item : std::get<TensorList>(argument.value)) {
        if (item) declare(*item);
      }
    }
    try {
      lower_operation(operation, scope);
      return {};
    } catch (const std::exception& error) {
      return error.what();
    }
  }

  std::unique_ptr<Function> compile(Trace trace, Target target) const override {
    return std::make_unique<CompiledTrace>(std::move(trace), target);
  }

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
