#include "graph/adapt/room.h"

#include <torch/csrc/jit/ir/constants.h>

#include <map>

#include "base/limits.h"
#include "base/text.h"
#include "base/wording.h"
#include "data/tensor/storage.h"
#include "graph/ir/deferred_weights.h"
#include "graph/ir/operator_kinds.h"

namespace mpsrun {
namespace {

// With their scales and offsets.
constexpr double bytes_of_8_bit_weight = 8.1 / 8;
constexpr double bytes_of_4_bit_weight = 5.7 / 8;

struct HeldWeight {
  at::Tensor tensor;
  bool can_be_quantized = false;
};

bool is_read_by_layer(const Value* weight) {
  static const OperatorNames layers("linear embedding addmm mm matmul");
  return std::ranges::any_of(weight->uses(), [](const torch::jit::Use& use) { return layers.has(*use.user); });
}

// Of several views that start at one element, only the largest counts, so that a tied weight counts once.
std::vector<HeldWeight> distinct_weights(const Program& program) {
  std::map<std::pair<const void*, int64_t>, HeldWeight> by_start;
  const auto add = [&](const at::Tensor& tensor, bool is_of_layer) {
    if (tensor.layout() != at::kStrided || tensor.is_nested() || !tensor.is_non_overlapping_and_dense()) return;
    const at::Tensor origin = origin_of(tensor);
    HeldWeight& known =
        by_start.try_emplace({storage_of(origin), origin.storage_offset()}, HeldWeight{tensor}).first->second;
    if (tensor.nbytes() > known.tensor.nbytes()) known.tensor = tensor;
    known.can_be_quantized |= is_of_layer && tensor.dim() == 2 && tensor.is_floating_point();
  };
  for (const at::Tensor& tensor : tensors_in(program.self._ivalue())) add(tensor, true);
  for (const Node* node : all_nodes(*program.graph)) {
    const auto constant = node->kind() == c10::prim::Constant ? torch::jit::toIValue(node->output()) : std::nullopt;
    for (const at::Tensor& tensor : tensors_in(constant.value_or(c10::IValue())))
      add(tensor, is_read_by_layer(node->output()));
  }
  std::vector<HeldWeight> weights;
  weights.reserve(by_start.size());
  for (const auto& entry : by_start) weights.push_back(entry.second);
  return weights;
}

struct Storage {
  double most_bytes_of_value = 8;
  std::optional<double> bytes_of_matrix_value{};
};

int64_t bytes_of(const std::vector<HeldWeight>& weights, Storage storage) {
  double bytes = 0;
  for (const auto& [weight, can_be_quantized] : weights) {
    double each = std::min(static_cast<double>(weight.element_size()), storage.most_bytes_of_value);
    if (can_be_quantized) each = storage.bytes_of_matrix_value.value_or(each);
    bytes += each * static_cast<double>(weight.numel());
  }
  return static_cast<int64_t>(bytes);
}

std::string way_to_fit(const std::vector<HeldWeight>& weights, int64_t room) {
  for (const auto& [flag, storage] : {std::pair{"--dtype float16", Storage{2}},
                                      {"--quantize int8", {.bytes_of_matrix_value = bytes_of_8_bit_weight}},
                                      {"--quantize int4", {.bytes_of_matrix_value = bytes_of_4_bit_weight}}}) {
    const int64_t bytes = bytes_of(weights, storage);
    // A call needs some room too.
    if (bytes <= room / 10 * 9) return concat("With ", flag, " they take about ", format_bytes(bytes), '.');
  }
  return "--device cpu reads them from the file.";
}

std::optional<int64_t> room_on(const Device& device) {
  if (device.with_libtorch().is_cpu()) return std::nullopt;
  const auto given = static_cast<int64_t>(limit(Limit::GpuMemory));
  return given > 0 ? given : device.memory_limit();
}

}  // namespace

bool may_lack_room(const std::vector<Weight>& weights, const Device& device) {
  int64_t bytes = 0;
  for (const Weight& weight : weights) bytes += weight.bytes();
  return bytes > room_on(device).value_or(bytes);
}

void require_room_for_weights(const Program& program, const Device& device) {
  const std::optional<int64_t> room = room_on(device);
  if (!room) return;
  const std::vector<HeldWeight> weights = distinct_weights(program);
  const int64_t bytes = bytes_of(weights, {});
  if (bytes <= *room) return;
  throw ErrorWithFindings(
      {ExitCode::FailsOnDevice, concat("the model is too large for ", device.type()),
       way_to_fit(weights, *room) + "\n--limit gpu-memory=BYTES allows more, and a Mac may then swap."},
      {{FindingKind::TooLarge, Severity::Error,
        concat("the weights take ", format_bytes(bytes), ", and ", device.type(), " may hold ", format_bytes(*room))}});
}

}  // namespace mpsrun
