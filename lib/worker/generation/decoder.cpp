#include "generation/decoder.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/full.h>
#include <ATen/ops/tensor.h>

#include <numeric>

#include "base/text.h"
#include "base/wording.h"
#include "data/tensor/dtype.h"
#include "data/tensor/foreign_elements.h"
#include "graph/runtime/sketch.h"

namespace mpsrun {
namespace {

// Only one row of zeros is uploaded.
constexpr const char* new_cache_source = R"(
def forward(self, row, sizes: List[int]):
  return row.expand(sizes).clone(memory_format=0)
)";
constexpr const char* larger_cache_source = R"(
def forward(self, cache, row, added_sizes: List[int]):
  return torch.cat([cache, row.expand(added_sizes)], -2)
)";
constexpr const char* selection_source = R"(
def forward(self, cache, rows):
  return cache.index_select(0, rows)
)";

}  // namespace

Decoder::Decoder(const LanguageModel& model, const Program& frozen, const Device& device, SessionOptions options,
                 const Progress& progress)
    : model_(model),
      device_(device),
      progress_(progress),
      program_(model.file(), frozen, device, std::move(options), progress),
      make_cache_(new_cache_source, device),
      grow_cache_(larger_cache_source, device),
      select_rows_(selection_source, device),
      cache_forms_(model.form().blank_caches(1)) {
  if (effects_of(frozen).keeps_state)
    throw Error(
        ExitCode::BadModelFile,
        model.file().options().name + " cannot generate text: it may write to more than the caches that it is given");
  adapt_for(model.form().next_call(0, 1, 0));
  cache_forms_ = tensors_in(adapted().cast_inputs({c10::List<at::Tensor>(cache_forms_)}));
  for (const at::Tensor& form : cache_forms_) zero_rows_.push_back(upload(form));
  first_row_ = upload(DecoderCall().rows());
}

void Decoder::adapt_for(const DecoderCall& call) {
  const DecoderForm& form = model_.form();
  std::vector<at::Tensor> source = form.sample_source();
  for (size_t i = 0; i < source.size(); ++i)
    source[i] = blank_tensor((source_.empty() ? source : source_)[i].sizes(), source[i].scalar_type());
  DecoderCall first = call;
  first.start = 0;
  const Stack arguments = decoder_arguments(first, TokenIds(call.count), form.blank_caches(call.capacity), source);
  if (const auto objection = model_.file().source().objection_to(arguments))
    throw Error(ExitCode::BadModelFile,
                concat(model_.file().options().name, " cannot generate text: ", objection->message),
                "The length of its ids and of its rows, and the capacity of its caches, must be dynamic.");
  program_.adapt_for(arguments);
}

Precision Decoder::precision() const {
  return coarser(Precision::of(at::kFloat), precision_of(adapted().program, {cache_forms_.front()}, device_));
}

void Decoder::set_source(std::vector<at::Tensor> source) {
  if (source.size() != model_.form().sample_source().size())
    throw Error(ExitCode::BadModelFile, model_.file().options().name + " has a decoder that does not fit its encoder");
  source_ = std::move(source);
}

int64_t Decoder::beams_in_call() const {
  return model_.form().takes_beams() && !groups_.empty() ? groups_.front().front().size(0) : 1;
}

DecoderCall Decoder::next_call(int64_t start, int64_t end) const {
  DecoderCall call = model_.form().next_call(start, end, capacity());
  call.beams = beams_in_call();
  for (const at::Tensor& part : source_) call.source_values += part.numel();
  return call;
}

void Decoder::make_room_for(const DecoderCall& call, bool checks) {
  const int64_t added = call.capacity - capacity();
  if (added == 0) return;
  const auto sizes_for = [&](const at::Tensor& like) {
    std::vector<int64_t> sizes = like.sizes().vec();
    sizes.end()[-2] = added;
    return sizes;
  };
  if (groups_.empty()) {
    Caches caches;
    for (const at::Tensor& row : zero_rows_) caches.push_back(make_cache_({row, sizes_for(row)}).front());
    groups_.push_back(std::move(caches));
    return;
  }
  const auto filled_part = [&](const at::Tensor& cache) { return on_cpu(cache).narrow(-2, 0, call.start); };
  // One at a time, so that the old ones are never all held beside the new.
  for (Caches& caches : groups_) {
    for (size_t i = 0; i < caches.size(); ++i) {
      at::Tensor& cache = caches[i];
      const at::Tensor grown = grow_cache_({cache, zero_rows_[i], sizes_for(cache)}).front();
      if (checks && !filled_part(grown).equal(filled_part(cache)))
        throw Error(ExitCode::Mismatch, concat(device_.label(), " has copied a cache wrongly, at token ", call.start));
      cache = grown;
      wait();
    }
  }
  device_.empty_caches();
}

void Decoder::select_beams(const std::vector<int64_t>& parents) {
  if (model_.form().takes_beams()) {
    std::vector<int64_t> unchanged(beams_in_call());
    std::iota(unchanged.begin(), unchanged.end(), 0);
    if (parents == unchanged) return;
    const at::Tensor rows = upload(at::tensor(parents));
    for (at::Tensor& cache : groups_.front()) cache = select_rows_({cache, rows}).front();
    return;
  }
  std::vector<Caches> selected;
  std::set<int64_t> taken;
  for (const int64_t parent : parents) {
    Caches& caches = selected.emplace_back(groups_.at(parent));
    if (taken.insert(parent).second) continue;
    // An engine may take a clone of a tensor that it sees no write to for the tensor itself.
    for (at::Tensor& cache : caches)
      cache = select_rows_({cache, upload(at::arange(cache.size(0), at::kLong))}).front();
  }
  groups_ = std::move(selected);
}

at::Tensor Decoder::start(const DecoderCall& call, const TokenIds& tokens) {
  return start_with(call, upload(call.ids(tokens)));
}

at::Tensor Decoder::step_beams(const DecoderCall& call, const TokenIds& tokens) {
  const std::vector<at::Tensor> ids = at::tensor(tokens).unsqueeze(1).split(call.beams);
  std::vector<at::Tensor> logits;
  logits.reserve(ids.size());
  // A copy, since the next call may write over its result.
  for (size_t i = 0; i < ids.size(); ++i) logits.push_back(on_cpu(start_group(call, upload(ids[i]), i)).clone());
  return at::cat(logits);
}

at::Tensor Decoder::start_group(const DecoderCall& call, const at::Tensor& ids, size_t group) {
  last_shape_ = call.shape();
  if (!has_made(call)) {
    wait();
    progress_.log(concat("compiling for ", count_of(call.length, "token"), " and a cache of ", call.capacity));
    adapt_for(call);
  }
  Stack arguments = decoder_arguments(ids, upload(at::full({}, call.start, at::kLong)),
                                      call.length == 1 ? first_row_ : upload(call.rows()), groups_.at(group), source_);
  return logits_from(program_.call(last_shape_, std::move(arguments)), call);
}

at::Tensor Decoder::logits_from(const c10::IValue& result, const DecoderCall& call) const {
  const at::Tensor logits = result.isTensor() ? result.toTensor() : at::Tensor();
  const int64_t rows = call.wants_all_rows ? call.length : 1;
  if (!logits.defined() || !logits.is_floating_point() || logits.dim() != 3 || logits.size(0) != call.beams ||
      logits.size(1) != rows || logits.size(2) == 0)
    throw Error(ExitCode::BadModelFile, concat(model_.file().options().name, " cannot generate text: it gives ",
                                               logits.defined() ? describe_tensor(logits) : "no tensor",
                                               " for the logits of ", count_of(rows, "row")));
  return logits;
}

std::vector<at::Tensor> Decoder::caches_on_cpu(int64_t beam, int64_t length, int64_t capacity,
                                               std::optional<c10::ScalarType> dtype) const {
  const bool are_together = model_.form().takes_beams();
  std::vector<at::Tensor> copies;
  for (size_t i = 0; i < cache_forms_.size(); ++i) {
    const at::Tensor& copy = copies.emplace_back(blank_cache(cache_forms_[i], capacity, dtype));
    if (length == 0) continue;
    const at::Tensor own = are_together ? on_cpu(groups_.front()[i]).narrow(0, beam, 1) : on_cpu(groups_.at(beam)[i]);
    copy.narrow(-2, 0, length).copy_(own.narrow(-2, 0, length));
  }
  return copies;
}

std::vector<at::Tensor> Decoder::source_on_cpu(std::optional<c10::ScalarType> dtype) const {
  std::vector<at::Tensor> copies = source_;
  for (at::Tensor& part : copies) part = dtype && part.is_floating_point() ? on_cpu(part).to(*dtype) : on_cpu(part);
  return copies;
}

Rerun Decoder::rerun_of(const DecoderCall& call, const TokenIds& tokens, Route route, int64_t beam) const {
  const Caches caches = caches_on_cpu(beam, call.start, call.capacity, std::nullopt);
  return program_.rerun_of(call.shape(), decoder_arguments(call, tokens, caches, source_on_cpu(std::nullopt)), route);
}

PlanInfo Decoder::plan_info() const {
  PlanInfo info;
  const std::optional<Plan> plan = program_.plan_of(last_shape_);
  if (plan) info.steps = plan->steps;
  const std::optional<Traffic> traffic = plan ? plan->executable->traffic_of_last_call() : std::nullopt;
  if (!plan || !traffic) return info;
  const std::vector<CallPart> parts = plan->executable->parts_of_last_call();
  int64_t kernels = 0;
  for (const CallPart& part : parts) kernels += part.kernels;
  info.kernels_after = kernels;
  info.regions = std::ranges::count(parts, true, &CallPart::is_region);
  info.copied_state_bytes = traffic->copied_state_bytes;
  return info;
}

}  // namespace mpsrun
