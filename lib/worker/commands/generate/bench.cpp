#include "base/text.h"
#include "commands/bench/variant.h"
#include "commands/generate/setup.h"
#include "data/tensor/dtype.h"
#include "protocol/statistics.h"

namespace mpsrun {
namespace {

constexpr std::array<int64_t, 2> usual_prompt_lengths{32, 512};
constexpr int64_t usual_new_tokens = 32;

struct Contestant {
  SharedDevice device;
  std::string dtype;  // Empty for the file's own.
  bool chooses_engine = false;
  bool was_asked_for = true;  // Otherwise it is the CPU, which gets only short prompts and a few steps.
  std::unique_ptr<Generator> generator{};
};

// One contestant at one length of prompt.
struct Lane {
  Generator* generator = nullptr;
  BenchCase result;
  std::vector<double> step_ms{};
  std::vector<double> first_token_ms{};
  std::vector<double> tokens_per_second{};

  void add_round(const Generated& generated) {
    if (generated.step_ms.empty()) return;
    step_ms.insert(step_ms.end(), generated.step_ms.begin(), generated.step_ms.end());
    result.round_medians_ms.push_back(quantile(generated.step_ms, 0.5));
    result.peak_tensor_bytes = generated.about.peak_device_bytes;
    first_token_ms.push_back(generated.about.first_token_ms.value_or(0));
    tokens_per_second.push_back(generated.about.tokens_per_second.value_or(0));
  }

  void summarize() {
    if (step_ms.empty() || result.error) return;
    result.latency = latency_of(step_ms, 0);
    result.first_token_ms = quantile(first_token_ms, 0.5);
    result.items_per_second = result.tokens_per_second = quantile(tokens_per_second, 0.5);
    for (int percent = 0; percent <= 100; ++percent)
      result.percentiles_ms.push_back(quantile(step_ms, percent / 100.0));
  }
};

TokenIds repeated_to(const TokenIds& prompt, int64_t length) {
  TokenIds ids(length);
  for (size_t i = 0; i < ids.size(); ++i) ids[i] = prompt[i % prompt.size()];
  return ids;
}

class GenerationBench {
 public:
  GenerationBench(const Job& job, LoadedModel& model, Context& context)
      : job_(job),
        context_(context),
        setup_(job, model, context),
        prompt_(setup_.first_prompt_of_flags()),
        new_tokens_(job.generation.max_new_tokens.value_or(job.timing.iterations.value_or(usual_new_tokens - 1) + 1)),
        own_dtype_(dtype_name(main_dtype(model.weights()).value_or(at::kFloat))) {}

  void run(const std::vector<SharedDevice>& devices) {
    const std::vector<Prompt> all = prompts();
    enter(devices);
    for (const Prompt& prompt : all) measure(prompt);
    if (failure_) throw Error(*failure_);
  }

 private:
  std::vector<Prompt> prompts() const {
    const LanguageModel& model = setup_.model();
    const int64_t context = model.form().context();
    const TokenIds& text = prompt_.text_ids();
    std::set<int64_t> lengths(job_.bench.prompt_lengths.begin(), job_.bench.prompt_lengths.end());
    if (text.empty() && !lengths.empty())
      throw Error(ExitCode::BadInput, "--prompt-lengths is for a model that takes text");
    const int64_t longest = prompt_.source ? model.most_source_tokens() : context - new_tokens_;
    if (lengths.empty() && !text.empty() && !setup_.has_prompt())
      std::ranges::copy_if(usual_prompt_lengths, std::inserter(lengths, lengths.end()),
                           [&](int64_t length) { return length <= longest; });
    if (new_tokens_ < 2) throw Error(ExitCode::BadInput, "it takes two new tokens to time a step");
    const int64_t decoded = prompt_.source || lengths.empty() ? std::ssize(prompt_.tokens) : *lengths.rbegin();
    if (decoded > context - new_tokens_)
      throw Error(ExitCode::BadInput,
                  concat("a prompt of ", decoded, " tokens and ", new_tokens_,
                         " new ones do not fit the model's context of ", context),
                  "Lower --prompt-lengths or --max-new-tokens.");
    std::vector<Prompt> all;
    all.reserve(lengths.size());
    for (const int64_t length : lengths) all.push_back(model.prompt_of_ids(repeated_to(text, length)));
    return all.empty() ? std::vector{prompt_} : all;
  }

  void enter(const std::vector<SharedDevice>& devices) {
    const bool has_cpu = std::ranges::any_of(devices, &Device::is_cpu);
    contestants_.push_back({SharedDevice(SharedDevice(), &cpu_device()), "", false, has_cpu});
    for (const SharedDevice& device : devices) {
      for (const std::string& dtype : job_.bench.dtypes.empty() ? std::vector<std::string>{""} : job_.bench.dtypes) {
        if (!device->is_cpu() || (!dtype.empty() && dtype != own_dtype_))
          contestants_.push_back({device, dtype, job_.bench.engines.empty()});
      }
    }
  }

  void attempt(Lane& lane, const std::function<void()>& work) {
    if (lane.result.error) return;
    try {
      work();
    } catch (const Error& error) {
      context_.add_new(findings_of(error));
      lane.result.error = error.problem();
      if (!failure_) failure_ = error.about(describe_case(lane.result));
    }
  }

  // Its first generation is checked, and compiles all that the later ones need.
  Lane warmed_up(Contestant& contestant, const Prompt& prompt) {
    Lane lane{.result = {.device = contestant.device->type(),
                         .dtype = contestant.dtype.empty() ? own_dtype_ : contestant.dtype,
                         .engine = contestant.device->engine().name,
                         .prompt_tokens = std::ssize(prompt.text_ids().empty() ? prompt.tokens : prompt.text_ids())}};
    attempt(lane, [&] {
      BackendOptions options{setup_.backend_options().session, contestant.chooses_engine};
      options.session.adapt.dtype = contestant.dtype;
      if (contestant.device->is_cpu()) options.session.adapt.workarounds = {};
      std::unique_ptr<Generator>& generator = contestant.generator;
      const int64_t count = contestant.was_asked_for ? new_tokens_ : std::min(new_tokens_, tokens_timed_on_cpu);
      if (!generator || !generator->backend().is_loaded())
        generator = setup_.make_generator(contestant.device, options, setup_.rules().with_fixed_length(count));
      lane.generator = generator.get();
      setup_.report_on(*generator, [&] { generator->generate({prompt, job_.seed, TokenChecks::FirstTokens}); });
      const Device& device = generator->backend().device();
      lane.result.engine = device.engine().name;
      if (&contestant != &contestants_[std::min<size_t>(1, contestants_.size() - 1)]) return;
      context_.report.engine = device.engine();
      context_.report.comparison = generator->comparison();
    });
    return lane;
  }

  void time_round(Lane& lane, const Prompt& prompt) {
    if (lane.generator->backend().device().is_timed()) lane.add_round(lane.generator->generate({prompt, job_.seed}));
  }

  void measure(const Prompt& prompt) {
    const bool has_cpu =
        contestants_.front().was_asked_for || std::ssize(prompt.text_ids()) <= setup_.model().form().tokens_for_cpu();
    std::vector<Lane> lanes;
    for (size_t i = has_cpu ? 0 : 1; i < contestants_.size(); ++i) lanes.push_back(warmed_up(contestants_[i], prompt));
    for (int round = 0; round < job_.bench.rounds; ++round) {
      context_.log(concat("timing round ", round + 1, " of ", job_.bench.rounds));
      for (size_t i = 0; i < lanes.size(); ++i) {
        Lane& lane = lanes[(i + round) % lanes.size()];
        attempt(lane, [&] { time_round(lane, prompt); });
      }
    }
    Benchmark& benchmark = context_.report.bench ? *context_.report.bench : context_.report.bench.emplace();
    for (Lane& lane : lanes) {
      lane.summarize();
      const BenchCase& cpu = lanes.front().result;
      const bool has_ratio = has_cpu && &lane != lanes.data() && lane.result.latency && cpu.latency &&
                             cpu.round_medians_ms.size() == lane.result.round_medians_ms.size();
      if (has_ratio) lane.result.speedup = paired_ratio(cpu.round_medians_ms, lane.result.round_medians_ms);
      if (lane.result.latency) warn_of_unsteadiness(lane.result, context_.report.findings);
      benchmark.cases.push_back(lane.result);
    }
  }

  const Job& job_;
  Context& context_;
  GenerationSetup setup_;
  Prompt prompt_;
  int64_t new_tokens_;
  std::string own_dtype_;
  std::vector<Contestant> contestants_;  // The CPU first.
  std::optional<Error> failure_;
};

}  // namespace

void bench_generation(const Job& job, const std::vector<SharedDevice>& devices, LoadedModel& model, Context& context) {
  GenerationBench(job, model, context).run(devices);
}

}  // namespace mpsrun
