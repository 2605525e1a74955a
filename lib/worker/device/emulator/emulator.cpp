#include "device/emulator/emulator.h"

#include <ATen/EmptyTensor.h>
#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/library.h>

#include <numbers>
#include <set>

#include "base/text.h"
#include "data/tensor/dtype.h"
#include "data/tensor/nested.h"
#include "data/tensor/slices.h"
#include "device/emulator/backend.h"
#include "device/emulator/faults.h"
#include "device/emulator/host_views.h"
#include "device/mps_rules.h"
#include "device/rule_table.h"

namespace mpsrun::emulator {
namespace {

using mps_rules::Effect;

// Composites that a Mac's libtorch answers with an MPS kernel. Left alone here, they would decompose into
// operators that MPS lacks, or reach code that is only compiled for a Mac.
constexpr std::array whole_operators{"copy_",
                                     "convolution",
                                     "_convolution",
                                     "convolution_backward",
                                     "native_layer_norm",
                                     "native_group_norm",
                                     "scaled_dot_product_attention",
                                     "lstm.input",
                                     "lstm.data",
                                     "lstm_cell",
                                     "gru.input",
                                     "gru.data",
                                     "gru_cell"};

c10::DispatchKey dispatch_key() { return device().is_mps() ? c10::DispatchKey::MPS : c10::DispatchKey::PrivateUse1; }

bool on_device(const at::Tensor& tensor) { return tensor.defined() && tensor.device().type() == device().type(); }

void require_holdable(c10::ScalarType dtype, size_t rank) {
  TORCH_CHECK_TYPE(mps_rules::holds(dtype), "MPS has no ", dtype_name(dtype));
  TORCH_CHECK(static_cast<int64_t>(rank) <= mps_rules::largest_rank, "MPS has no tensors of ", rank, " dimensions");
}

bool may_be_on_host(const c10::OperatorHandle& op, size_t index, const at::Tensor& tensor) {
  static const std::set<std::string> takes_host_indices{"aten::index", "aten::index_put_", "aten::_index_put_impl_"};
  static const std::set<std::string> takes_host_value{"aten::fill_", "aten::masked_fill_", "aten::index_fill_",
                                                      "aten::_index_put_impl_", "aten::floor_divide"};
  const c10::FunctionSchema& schema = op.schema();
  const c10::Argument& argument = schema.arguments()[index];
  if (schema.name() == "aten::copy_" || mps_rules::argument_must_stay_on_host(schema, index)) return true;
  if (argument.alias_info() && argument.alias_info()->isWrite()) return false;
  if (argument.name() == "indices" && takes_host_indices.contains(schema.name())) return true;
  return tensor.dim() == 0 && (op.hasTag(at::Tag::pointwise) || takes_host_value.contains(schema.name()));
}

void enforce_rules(const c10::OperatorHandle& op, c10::ArrayRef<c10::IValue> arguments) {
  const c10::FunctionSchema& schema = op.schema();
  if (const auto kernel = mps_rules::missing_kernel(schema))
    C10_THROW_ERROR(NotImplementedError,
                    "The operator '" + *kernel + "' is not currently implemented for the MPS device.");
  for (size_t i = 0; i < arguments.size(); ++i) {
    for (const at::Tensor& tensor : tensors_in(arguments[i])) {
      const std::string& name = schema.arguments()[i].name();
      if (on_device(tensor)) {
        TORCH_CHECK(!mps_rules::argument_must_stay_on_host(schema, i), schema.name(), " needs '", name, "' on the CPU");
      } else {
        TORCH_CHECK(may_be_on_host(op, i, tensor), schema.name(), " expected all tensors on the MPS device, but '",
                    name, "' is on the CPU");
      }
    }
  }
  if (const auto refusal = mps_rules::objection(schema, arguments, Effect::Refused)) TORCH_CHECK(false, *refusal);
  if (mps_rules::objection(schema, arguments, Effect::FallsBack)) {
    TORCH_WARN("The operator '", schema.name(),
               "' is not currently supported on the MPS backend and will fall back to run on the CPU.");
  }
}

// MPS multiplies the mask by log2(e), which takes the lowest numbers to minus infinity.
void overflow_mask(c10::IValue& mask) {
  const at::Tensor values = mask.toTensor();
  mask = values.masked_fill(values.to(at::kFloat).mul(std::numbers::log2e).isneginf(), -HUGE_VAL);
}

// mm.out and addmm.out end in the matrix and the result, apart from two numbers. A float32 copy of a whole weight would
// take memory that no GPU does.
bool multiply_in_slices(const c10::OperatorHandle& op, torch::jit::Stack& stack, size_t first) {
  const bool adds = op.schema().name() == "aten::addmm";
  if ((!adds && op.schema().name() != "aten::mm") || op.schema().overload_name() != "out") return false;
  const size_t right = first + (adds ? 2 : 1);
  const at::Tensor matrix = stack[right].toTensor();
  if (matrix.dim() != 2 || !is_worth_slicing(matrix)) return false;
  const at::Tensor left = stack[right - 1].toTensor().to(at::kFloat);
  const at::Tensor result = stack.back().toTensor().resize_({left.size(0), matrix.size(1)});
  int64_t start = 0;
  for (const at::Tensor& columns : slices_of(matrix, 1)) {
    const auto part_of = [&](const at::Tensor& whole) { return whole.narrow(1, start, columns.size(1)); };
    Stack part(stack.begin() + static_cast<std::ptrdiff_t>(first), stack.end());
    if (adds) part.front() = part_of(part.front().toTensor().expand_as(result)).to(at::kFloat);
    part[right - first - 1] = left;
    part[right - first] = widened_slice(columns);
    part.back() = left.new_empty({0});
    op.callBoxed(part);
    part_of(result).copy_(part.back().toTensor());
    start += columns.size(1);
  }
  stack.resize(first);
  stack.emplace_back(result);
  return true;
}

// The CPU's own kernel takes up to 37 times as long.
at::Tensor int8_product(const at::Tensor& input, const at::Tensor& codes, const at::Tensor& scales) {
  const at::Tensor wide = input.to(at::kFloat);
  const at::Tensor product = wide.new_empty({input.size(0), codes.size(0)});
  const std::vector<at::Tensor> slices = slices_of(codes);
  const at::Tensor buffer = wide.new_empty(slices.front().sizes());
  int64_t start = 0;
  for (const at::Tensor& rows : slices) {
    const int64_t count = rows.size(0);
    product.narrow(1, std::exchange(start, start + count), count)
        .copy_(wide.mm(buffer.narrow(0, 0, count).copy_(rows).t()));
  }
  return product.mul_(scales).to(input.scalar_type());
}

// A GPU sums a product of halves in float32. So do the CPU's kernels for halves, but up to fifty times more slowly.
void call_cpu_kernel(const c10::OperatorHandle& op, torch::jit::Stack& stack, size_t first) {
  if (op.schema().name() == "aten::_weight_int8pack_mm") {
    const Stack operands = torch::jit::pop(stack, 3);
    stack.emplace_back(int8_product(operands[0].toTensor(), operands[1].toTensor(), operands[2].toTensor()));
    return;
  }
  static const std::set<std::string> products{"aten::addmm",        "aten::baddbmm",     "aten::bmm",
                                              "aten::_convolution", "aten::convolution", "aten::mm"};
  const std::vector<at::Tensor> operands =
      products.contains(op.schema().name())
          ? tensors_in(Stack(stack.begin() + static_cast<std::ptrdiff_t>(first), stack.end()))
          : std::vector<at::Tensor>();
  const auto is_like_first = [&](const at::Tensor& operand) { return operand.dtype() == operands.front().dtype(); };
  if (operands.empty() || !is_half(operands.front()) || !std::ranges::all_of(operands, is_like_first)) {
    op.callBoxed(stack);
    return;
  }
  if (multiply_in_slices(op, stack, first)) return;
  for (size_t i = first; i < stack.size(); ++i)
    stack[i] = map_tensors(stack[i], [](const at::Tensor& operand) { return operand.to(at::kFloat); });
  op.callBoxed(stack);
  const at::Tensor wide = stack.back().toTensor();
  const bool has_out = op.schema().arguments().back().is_out();
  stack.back() = has_out ? operands.back().resize_(wide.sizes()).copy_(wide) : wide.to(operands.front().scalar_type());
}

void require_possible_result(const c10::FunctionSchema& schema, const at::Tensor& result) {
  TORCH_CHECK(result.layout() == at::kStrided && !result.is_nested(), "the MPS emulator holds only dense tensors");
  require_holdable(result.scalar_type(), result.sizes().size());
  if (const auto limit = mps_rules::result_limit(schema, result)) TORCH_CHECK(!limit->applies, limit->reason);
}

std::optional<Fault> fault_of_call(const c10::FunctionSchema& schema, c10::ArrayRef<c10::IValue> arguments) {
  const std::optional<Fault> planted = trigger_fault(schema, arguments);
  if (mps_rules::objection(schema, arguments, Effect::Wrong)) return Fault::Corrupt;
  return planted ? planted : trigger_known_fault(schema, arguments);
}

void run_on_host(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const c10::FunctionSchema& schema = op.schema();
  const size_t first = stack->size() - schema.arguments().size();
  const c10::ArrayRef<c10::IValue> arguments = torch::jit::last(*stack, schema.arguments().size());
  enforce_rules(op, arguments);
  const std::optional<Fault> fault = fault_of_call(schema, arguments);
  const bool closes_rows = mps_rules::objection(schema, arguments, Effect::ClosesRows).has_value();
  const bool copies_to_host = schema.name() == "aten::copy_" && arguments[0].toTensor().is_cpu();

  HostViews views;
  for (size_t i = first; i < stack->size(); ++i) {
    c10::IValue& argument = (*stack)[i];
    if (argument.isDevice()) argument = c10::Device(at::kCPU);
    if (argument.isStorage() && argument.toStorage().device_type() == device().type())
      argument = views.view_of(argument.toStorage());
    argument = map_tensors(
        argument, [&](const at::Tensor& tensor) { return on_device(tensor) ? views.view_of(tensor) : tensor; });
  }
  const at::AutoDispatchBelowADInplaceOrView below_autograd;
  if (closes_rows) overflow_mask((*stack)[first + 3]);
  call_cpu_kernel(op, *stack, first);
  views.write_back();
  if (copies_to_host && fault == Fault::Known) spoil(stack->back().toTensor(), Fault::Known);
  if (copies_to_host) return;

  for (size_t i = first; i < stack->size(); ++i) {
    (*stack)[i] = map_tensors((*stack)[i], [&](const at::Tensor& result) {
      require_possible_result(schema, result);
      if (fault && i == first) spoil(result, *fault);
      return views.to_device(result);
    });
  }
}

// For a composite that has limits on MPS, and whose parts autograd must still see.
void check_and_decompose(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const c10::ArrayRef<c10::IValue> arguments = torch::jit::last(*stack, op.schema().arguments().size());
  enforce_rules(op, arguments);
  const std::optional<Fault> fault = trigger_known_fault(op.schema(), arguments);
  op.callBoxedForDispatchKey(c10::DispatchKey::CompositeImplicitAutograd, *stack);
  if (fault) spoil(stack->back().toTensor(), *fault);
}

void check_and_call_parts(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  enforce_rules(op, torch::jit::last(*stack, op.schema().arguments().size()));
  op.callBoxedForDispatchKey(c10::DispatchKey::CompositeExplicitAutograd, *stack);
}

// A composite that serves every device is called in place of the fallback, which would never see its rule.
void register_composites_with_rules(torch::Library& library) {
  for (const c10::OperatorName& name : c10::Dispatcher::singleton().getAllOpNames()) {
    const std::optional<c10::OperatorHandle> op = c10::Dispatcher::singleton().findSchema(name);
    if (op && mps_rules::has_rule(op->schema(), Effect::Refused) && !op->hasKernelForDispatchKey(dispatch_key()) &&
        op->hasKernelForDispatchKey(c10::DispatchKey::CompositeExplicitAutograd))
      library.impl(c10::toString(name).c_str(), torch::CppFunction::makeFromBoxedFunction<&check_and_call_parts>());
  }
}

at::Tensor empty(at::IntArrayRef size, std::optional<at::ScalarType> dtype, std::optional<at::Layout> /*layout*/,
                 std::optional<at::Device> /*device*/, std::optional<bool> /*pinned*/,
                 std::optional<at::MemoryFormat> format) {
  require_holdable(c10::dtype_or_default(dtype), size.size());
  return at::detail::empty_generic(size, allocator(), c10::DispatchKeySet(dispatch_key()), c10::dtype_or_default(dtype),
                                   format);
}

at::Tensor empty_strided(at::IntArrayRef size, at::IntArrayRef stride, std::optional<at::ScalarType> dtype,
                         std::optional<at::Layout> /*layout*/, std::optional<at::Device> /*device*/,
                         std::optional<bool> /*pinned*/) {
  require_holdable(c10::dtype_or_default(dtype), size.size());
  return at::detail::empty_strided_generic(size, stride, allocator(), c10::DispatchKeySet(dispatch_key()),
                                           c10::dtype_or_default(dtype));
}

void register_kernels() {
  static torch::Library named(torch::Library::IMPL, "aten", dispatch_key(), __FILE__, __LINE__);
  named.impl("empty.memory_format", TORCH_FN(empty));
  named.impl("empty_strided", TORCH_FN(empty_strided));
  for (const char* name : whole_operators) named.impl(name, torch::CppFunction::makeFromBoxedFunction<&run_on_host>());
  const c10::OperatorHandle svd = c10::Dispatcher::singleton().findSchemaOrThrow("aten::linalg_svd", "");
  // libtorch falls back for this composite as a whole.
  if (mps_rules::has_rule(svd.schema(), Effect::FallsBack))
    named.impl("linalg_svd", torch::CppFunction::makeFromBoxedFunction<&run_on_host>());
  if (!device().is_mps()) {
    // Their parts compute in float64 on every device but one that is called mps.
    const std::set<std::string> using_float64{"aten::linalg_matrix_rank", "aten::linalg_pinv", "aten::nanquantile",
                                              "aten::quantile"};
    for (const c10::OperatorName& op : c10::Dispatcher::singleton().getAllOpNames()) {
      if (using_float64.contains(op.name))
        named.impl(c10::toString(op).c_str(), torch::CppFunction::makeFromBoxedFunction<&run_on_host>());
    }
  }

  static torch::Library autograd(torch::Library::IMPL, "aten",
                                 c10::getAutogradKeyFromBackend(c10::toBackendComponent(dispatch_key())), __FILE__,
                                 __LINE__);
  for (torch::Library* library : {&named, &autograd}) {
    for (const char* name : {"conv3d", "linear"})
      library->impl(name, torch::CppFunction::makeFromBoxedFunction<&check_and_decompose>());
  }

  register_composites_with_rules(named);

  static torch::Library others(torch::Library::IMPL, "_", dispatch_key(), __FILE__, __LINE__);
  others.fallback(torch::CppFunction::makeFromBoxedFunction<&run_on_host>());
}

// On a Mac libtorch owns the MPS key, and a CUDA build allows no second accelerator beside it.
// The variable lets any build test the key that is used there.
c10::DeviceType free_device_type() {
  const c10::OperatorHandle allocate = c10::Dispatcher::singleton().findSchemaOrThrow("aten::empty", "memory_format");
  const bool taken = allocate.hasKernelForDispatchKey(c10::DispatchKey::MPS) ||
                     allocate.hasKernelForDispatchKey(c10::DispatchKey::CUDA);
  const char* wanted = std::getenv("MPSRUN_EMULATOR_KEY");
  return taken || (wanted && lowercase(wanted) == "privateuse1") ? at::kPrivateUse1 : at::kMPS;
}

}  // namespace

c10::Device install() {
  static const c10::Device installed = [] {
    load_faults();
    register_backend({free_device_type(), 0});
    register_kernels();
    return device();
  }();
  return installed;
}

}  // namespace mpsrun::emulator
