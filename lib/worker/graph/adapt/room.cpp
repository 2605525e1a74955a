#include "graph/adapt/room.h"

#include <map>

#include "base/limits.h"
#include "base/text.h"
#include "base/wording.h"
#include "data/tensor/storage.h"
#include "graph/ir/deferred_weights.h"

namespace mpsrun {
namespace {

// With their scales and offsets.
constexpr double bytes_of_8_bit_weight = 8.1 / 8;
constexpr double bytes_of_4_bit_weight = 5.7 / 8;

// Of several views of one storage, only the largest counts, so that a tied weight counts once.
std::vector<at::Tensor> distinct_weights(const Program& program) {
  std::vector<at::Tensor> all = tensors_in(program.self._ivalue());
  for (const Node* node : all_nodes(*program.graph)) all.push_back(constant_tensor(*node).value_or(at::Tensor()));
  std::erase_if(all,
                [](const at::Tensor& tensor) { return !is_large_weight(tensor.defined() ? tensor.detach() : tensor); });
  std::map<const void*, at::Tensor> by_storage;
  for (const at::Tensor& weight : all) {
    at::Tensor& largest = by_storage.try_emplace(storage_of(origin_of(weight)), weight).first->second;
    if (weight.nbytes() > largest.nbytes()) largest = weight;
  }
  std::vector<at::Tensor> weights;
  weights.reserve(by_storage.size());
  for (const auto& entry : by_storage) weights.push_back(entry.second);
  return weights;
}

struct Storage {
  double most_bytes_of_value = 8;
  std::optional<double> bytes_of_matrix_value{};
};

int64_t bytes_of(const std::vector<at::Tensor>& weights, Storage storage) {
  double bytes = 0;
  for (const at::Tensor& weight : weights) {
    double each = std::min(static_cast<double>(weight.element_size()), storage.most_bytes_of_value);
    if (weight.dim() == 2 && weight.is_floating_point()) each = storage.bytes_of_matrix_value.value_or(each);
    bytes += each * static_cast<double>(weight.numel());
  }
  return static_cast<int64_t>(bytes);
}

std::string way_to_fit(const std::vector<at::Tensor>& weights, int64_t room) {
  for (const auto& [flag, storage] : {std::pair{"--dtype float16", Storage{2}},
                                      {"--quantize int8", {.bytes_of_matrix_value = bytes_of_8_bit_weight}},
                                      {"--quantize int4", {.bytes_of_matrix_value = bytes_of_4_bit_weight}}}) {
    const int64_t bytes = bytes_of(weights, storage);
    // A call needs some room too.
    if (bytes <= room / 10 * 9) return concat("With ", flag, " they take about ", format_bytes(bytes), '.');
  }
  return "--device cpu reads them from the file.";
}

}  // namespace

void require_room_for_weights(const Program& program, const Device& device) {
  const auto given = static_cast<int64_t>(limit(Limit::GpuMemory));
  const std::optional<int64_t> room = given > 0 ? given : device.memory_limit();
  if (!room || device.with_libtorch().is_cpu()) return;
  const std::vector<at::Tensor> weights = distinct_weights(program);
  const int64_t bytes = bytes_of(weights, {});
  if (bytes <= *room) return;
  throw Error(ExitCode::FailsOnDevice,
              concat("the model's weights take ", format_bytes(bytes), ", and ", device.type(), " may hold ",
                     format_bytes(*room)),
              way_to_fit(weights, *room) + "\n--limit gpu-memory=BYTES allows more, and a Mac may then swap.");
}

}  // namespace mpsrun
