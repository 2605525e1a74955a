#include "generation/decoder.h"

#include <ATen/ops/full.h>

#include "base/text.h"
#include "base/wording.h"
#include "data/tensor/dtype.h"
#include "data/tensor/foreign_elements.h"
#include "graph/runtime/exceptions.h"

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

SessionOptions for_decoder(SessionOptions options) {
  options.adapt.is_decoder = true;
  options.serves_items = false;
  return options;
}

// With ids that are all 0.
Stack blank_arguments(DecoderCall call, const std::vector<at::Tensor>& caches) {
  call.start = 0;
  std::vector<at::Tensor> blank = caches;
  for (at::Tensor& cache : blank) cache = blank_cache(cache, call.capacity);
  return decoder_arguments(call, TokenIds(call.count), blank);
}

}  // namespace

Decoder::Decoder(const LanguageModel& model, const Program& frozen, const Device& device, SessionOptions options,
                 const Progress& progress)
    : model_(model),
      device_(device),
      progress_(progress),
      session_(model.file(), frozen, device, for_decoder(std::move(options)), progress),
      make_cache_(new_cache_source, device),
      grow_cache_(larger_cache_source, device),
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
  const Stack arguments = blank_arguments(call, model_.form().blank_caches(1));
  if (const auto objection = model_.file().source().objection_to(arguments))
    throw Error(ExitCode::BadModelFile,
                concat(model_.file().options().name, " cannot generate text: ", objection->message),
                "The length of its ids and of its rows, and the capacity of its caches, must be dynamic.");
  if (session_.adaptations() > 0 && session_.is_adapted_for(blank_arguments(call, cache_forms_))) return;
  plans_.clear();
  session_.adapt_for(arguments);
}

Precision Decoder::precision() const {
  return coarser(Precision::of(at::kFloat), precision_of(adapted().program, {cache_forms_.front()}, device_));
}

void Decoder::make_room_for(const DecoderCall& call, bool checks) {
  const int64_t added = call.capacity - capacity();
  if (added == 0) return;
  const auto sizes_for = [&](const at::Tensor& row) {
    std::vector<int64_t> sizes = row.sizes().vec();
    sizes.end()[-2] = added;
    return sizes;
  };
  if (caches_.empty()) {
    for (const at::Tensor& row : zero_rows_) caches_.push_back(make_cache_({row, sizes_for(row)}).front());
    return;
  }
  const auto filled_part = [&](const at::Tensor& cache) { return on_cpu(cache).narrow(-2, 0, call.start); };
  // One at a time, so that the old ones are never all held beside the new.
  for (size_t i = 0; i < caches_.size(); ++i) {
    at::Tensor& cache = caches_[i];
    const at::Tensor grown = grow_cache_({cache, zero_rows_[i], sizes_for(zero_rows_[i])}).front();
    if (checks && !filled_part(grown).equal(filled_part(cache)))
      throw Error(ExitCode::Mismatch, concat(device_.label(), " has copied a cache wrongly, at token ", call.start));
    cache = grown;
    wait();
  }
  device_.empty_caches();
}

at::Tensor Decoder::start(const DecoderCall& call, const TokenIds& tokens) {
  return start_with(call, upload(call.ids(tokens)));
}

at::Tensor Decoder::start_with(const DecoderCall& call, const at::Tensor& ids) {
  Stack arguments = decoder_arguments(ids, upload(at::full({}, call.start, at::kLong)),
                                      call.length == 1 ? first_row_ : upload(call.rows()), caches_);
  last_shape_ = call.shape();
  const auto known = plans_.find(call.shape());
  if (known == plans_.end()) return make_first_call(call, arguments);
  const std::optional<Plan>& plan = known->second;
  return logits_from((plan ? *plan->executable : *adapted().general).call(std::move(arguments)), call);
}

std::optional<Plan> Decoder::try_plan(const Stack& arguments) {
  try {
    return session_.runner().plan_for_loop(arguments);
  } catch (const std::exception& error) {
    if (is_out_of_memory(error)) throw;
    add_once(findings_, {FindingKind::PlanAbandoned, Severity::Warning,
                         "the model runs without a plan, after: " + explain_exception(error).message});
    return std::nullopt;
  }
}

at::Tensor Decoder::make_first_call(const DecoderCall& call, const Stack& arguments) {
  wait();
  progress_.log(concat("compiling for ", count_of(call.length, "token"), " and a cache of ", call.capacity));
  adapt_for(call);
  const std::optional<Plan>& plan = plans_[call.shape()] = try_plan(arguments);
  plan_steps_ = plan ? plan->steps : std::vector<std::string>();
  progress_.log("making its first call");
  at::Tensor logits = logits_from((plan ? *plan->executable : *adapted().general).call(arguments), call);
  wait();
  return logits;
}

at::Tensor Decoder::logits_from(const c10::IValue& result, const DecoderCall& call) const {
  const at::Tensor logits = result.isTensor() ? result.toTensor() : at::Tensor();
  const int64_t rows = call.wants_all_rows ? call.length : 1;
  if (!logits.defined() || !logits.is_floating_point() || logits.dim() != 3 || logits.size(0) != 1 ||
      logits.size(1) != rows || logits.size(2) == 0)
    throw Error(ExitCode::BadModelFile, concat(model_.file().options().name, " cannot generate text: it gives ",
                                               logits.defined() ? describe_tensor(logits) : "no tensor",
                                               " for the logits of ", count_of(rows, "row")));
  return logits;
}

void Decoder::wait() {
  State none;
  session_.wait(none);
}

std::vector<at::Tensor> Decoder::caches_on_cpu(int64_t length, int64_t capacity,
                                               std::optional<c10::ScalarType> dtype) const {
  std::vector<at::Tensor> copies;
  for (size_t i = 0; i < cache_forms_.size(); ++i) {
    const at::Tensor& copy = copies.emplace_back(blank_cache(cache_forms_[i], capacity, dtype));
    if (length > 0) copy.narrow(-2, 0, length).copy_(on_cpu(caches_[i]).narrow(-2, 0, length));
  }
  return copies;
}

Rerun Decoder::rerun_of(const DecoderCall& call, const TokenIds& tokens, Route route) const {
  const Stack arguments = decoder_arguments(call, tokens, caches_on_cpu(call.start, call.capacity, std::nullopt));
  Rerun rerun = session_.runner().rerun_on_device(arguments, 0);
  const auto known = plans_.find(call.shape());
  const std::optional<Plan> plan = route == Route::Fastest && known != plans_.end() ? known->second : std::nullopt;
  if (plan) rerun.program.graph = plan->program.graph;
  return rerun;
}

PlanInfo Decoder::plan_info() const {
  PlanInfo info;
  info.steps = plan_steps_;
  const std::optional<Plan> plan = plans_.contains(last_shape_) ? plans_.at(last_shape_) : std::nullopt;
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

Findings Decoder::take_findings() {
  Findings findings = session_.take_findings();
  add_new(findings, std::exchange(findings_, {}));
  return findings;
}

}  // namespace mpsrun
