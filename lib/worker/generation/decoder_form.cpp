#include "generation/decoder_form.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/full.h>

#include <bit>

#include "base/text.h"
#include "data/tensor/schema.h"
#include "graph/runtime/sketch.h"
#include "tasks/arguments/task.h"

namespace mpsrun {
namespace {

constexpr int64_t least_capacity_of_caches = 256;
constexpr int64_t shortest_piece = 16;
constexpr int64_t longest_piece = 512;

// Whisper's. Its tokens go in one by one, which spares a plan.
constexpr int64_t longest_stepped_prompt = 4;

// Capacities double up to this one, and then grow by half and by a third in turn. The pieces of a prompt look this far
// ahead, and so share a plan.
constexpr int64_t large_capacity = 2048;

// For each head. Some kernels of attention hold all of them at once.
constexpr int64_t most_scores = int64_t{1} << 23U;

constexpr int64_t multiplications_for_cpu = 100'000'000'000;

int64_t power_of_two_from(int64_t number) { return static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(number))); }
int64_t power_of_two_up_to(int64_t number) {
  return static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(number)));
}

int64_t padded_length(int64_t count) { return count == 1 ? 1 : std::max(shortest_piece, power_of_two_from(count)); }

Error no_decoder(const LoadedModel& model, const std::string& fault) {
  return {ExitCode::BadModelFile, concat(model.options().name, " cannot generate text: ", fault),
          "Its graph must be forward(ids, start, rows, caches), as docs/language-models.md describes it."};
}

bool is_integer_tensor(const c10::IValue& value, int64_t rank) {
  return value.isTensor() && value.toTensor().scalar_type() == at::kLong && value.toTensor().dim() == rank;
}

Stack checked_sample(const LoadedModel& model) {
  const std::optional<Example> sample = model.source().example_shapes(model.options().method);
  if (!sample) throw no_decoder(model, "it has no sample inputs, which tell the shapes of its caches");
  const Stack& arguments = sample->arguments;
  const bool has_source = arguments.size() == 5 && arguments[4].isList() && !tensors_in(arguments[4]).empty();
  if ((arguments.size() != 4 && !has_source) || !is_integer_tensor(arguments[0], 2) ||
      !is_integer_tensor(arguments[1], 0) || !is_integer_tensor(arguments[2], 1) || !arguments[3].isList())
    throw no_decoder(model, "it is " + signature_of(model.schema()));
  const std::vector<at::Tensor> caches = tensors_in(arguments[3]);
  const auto is_cache = [](const at::Tensor& cache) { return cache.dim() >= 2 && cache.is_floating_point(); };
  if (caches.empty() || caches.size() != arguments[3].toListRef().size() || !std::ranges::all_of(caches, is_cache))
    throw no_decoder(model, "its caches are no list of floating tensors");
  return arguments;
}

}  // namespace

std::optional<int64_t> largest_size(const LoadedModel& model, size_t input, size_t from_end) {
  Inspection inspection;
  model.source().describe(inspection);
  if (!inspection.accepts || inspection.accepts->size() <= input) return std::nullopt;
  const std::vector<AcceptedSize>& sizes = (*inspection.accepts)[input].sizes;
  return sizes.size() < from_end ? std::nullopt : sizes[sizes.size() - from_end].max;
}

at::Tensor DecoderCall::ids(const TokenIds& tokens) const {
  at::Tensor padded = at::full({1, length}, tokens.at(end() - 1), at::kLong);
  std::copy_n(tokens.begin() + start, count, padded.data_ptr<int64_t>());
  return padded.repeat({beams, 1});
}

at::Tensor DecoderCall::rows() const {
  return wants_all_rows ? at::arange(length, at::kLong) : at::full({1}, count - 1, at::kLong);
}

DecoderForm::DecoderForm(LoadedModel& model) {
  const Stack sample = checked_sample(model);
  caches_ = tensors_in(sample[3]);
  if (sample.size() > 4) source_ = tensors_in(sample[4]);
  takes_beams_ = sample[0].toTensor().size(0) > 1 && !largest_size(model, 0, 2);
  for (at::Tensor& cache : caches_) cache = takes_beams_ ? cache.narrow(0, 0, 1) : cache;
  const ModelTask task = stated_task(model, std::nullopt);
  vocabulary_ = task.vocabulary;
  const std::optional<int64_t> largest_capacity = largest_size(model, 3, 2);
  if (!task.context && !largest_capacity) throw no_decoder(model, R"(its task.json states no "context")");
  context_ = std::min(task.context.value_or(INT32_MAX), largest_capacity.value_or(INT32_MAX));
  most_tokens_in_call_ = std::max<int64_t>(1, std::min({longest_piece, task.most_tokens_in_call.value_or(INT32_MAX),
                                                        largest_size(model, 0, 1).value_or(INT32_MAX)}));
  int64_t parameters = 1;
  for (const Weight& weight : model.weights()) parameters += weight.elements;
  tokens_for_cpu_ = std::max(shortest_piece, std::min(multiplications_for_cpu / parameters, most_tokens_in_call_));
}

void DecoderForm::require_known(const TokenIds& ids) const {
  if (vocabulary_ && !ids.empty() && std::ranges::max(ids) >= *vocabulary_)
    throw Error(ExitCode::BadInput, concat("the text has a token with the id ", std::ranges::max(ids),
                                           ", and the model has only ", *vocabulary_, " tokens"));
}

int64_t DecoderForm::capacity_for(int64_t tokens) const {
  const int64_t doubled = std::max(least_capacity_of_caches, power_of_two_from(tokens));
  const int64_t between = doubled / 4 * 3;
  return std::min(context_, doubled > large_capacity && between >= tokens ? between : doubled);
}

DecoderCall DecoderForm::next_call(int64_t start, int64_t end, int64_t least_capacity) const {
  const int64_t room = std::max(least_capacity, capacity_for(std::min(end, start + large_capacity)));
  int64_t length = std::min({padded_length(end - start), most_tokens_in_call_,
                             power_of_two_up_to(std::max(shortest_piece, most_scores / room))});
  if (takes_source() && end - start <= longest_stepped_prompt) length = 1;
  if (start + length > context_) length = power_of_two_up_to(context_ - start);
  return {start, std::min(length, end - start), length, std::max(room, capacity_for(start + length))};
}

std::vector<at::Tensor> DecoderForm::blank_caches(int64_t capacity) const {
  std::vector<at::Tensor> caches = caches_;
  for (at::Tensor& cache : caches) cache = blank_cache(cache, capacity);
  return caches;
}

Stack decoder_arguments(const at::Tensor& ids, const at::Tensor& start, const at::Tensor& rows,
                        const std::vector<at::Tensor>& caches, const std::vector<at::Tensor>& source) {
  Stack arguments{ids, start, rows, c10::List<at::Tensor>(caches)};
  if (!source.empty()) arguments.emplace_back(c10::List<at::Tensor>(source));
  return arguments;
}

Stack decoder_arguments(const DecoderCall& call, const TokenIds& tokens, std::vector<at::Tensor> caches,
                        const std::vector<at::Tensor>& source) {
  for (at::Tensor& cache : caches) cache = call.beams == 1 ? cache : at::cat(std::vector(call.beams, cache));
  return decoder_arguments(call.ids(tokens), at::full({}, call.start, at::kLong), call.rows(), caches, source);
}

at::Tensor blank_cache(const at::Tensor& like, int64_t capacity, std::optional<c10::ScalarType> dtype) {
  std::vector<int64_t> sizes = like.sizes().vec();
  sizes.end()[-2] = capacity;
  return blank_tensor(sizes, dtype.value_or(like.scalar_type()));
}

}  // namespace mpsrun
