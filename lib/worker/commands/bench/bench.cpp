#include <ATen/Parallel.h>
#include <ATen/Version.h>

#include "base/text.h"
#include "base/whole_file.h"
#include "commands/bench/sweep.h"
#include "commands/bench/variant.h"
#include "commands/commands.h"
#include "commands/first_steps.h"
#include "commands/generate/commands.h"
#include "commands/quantize/output_cost.h"
#include "data/tensor/dtype.h"
#include "engine/mlx/device.h"
#include "graph/runtime/exceptions.h"
#include "session/profiling.h"

namespace mpsrun {
namespace {

#ifdef NDEBUG
constexpr bool is_debug_build = false;
#else
constexpr bool is_debug_build = true;
#endif

using Devices = std::vector<std::shared_ptr<const Device>>;

// The first is the one that the report is about.
Devices open_devices(const Job& job, Context& context) {
  Devices devices;
  for (const std::string& name : job.bench.devices.empty() ? std::vector{job.device} : job.bench.devices) {
    std::unique_ptr<Device> device = open_reported_device(name, job, context);
    if (std::ranges::none_of(devices, [&](const auto& other) { return other->handle() == device->handle(); }))
      devices.push_back(std::move(device));
  }
  std::ranges::stable_partition(devices, [](const auto& device) { return device->needs_placement(); });
  Devices with_engines;
  for (const auto& device : devices) {
    const std::vector<std::string>& engines = job.bench.engines;
    if (engines.empty() || std::ranges::count(engines, "libtorch") > 0) with_engines.push_back(device);
    if (std::ranges::count(engines, "mlx") > 0) with_engines.push_back(open_mlx(device));
  }
  std::ranges::stable_partition(with_engines, [](const auto& device) { return !device->is_cpu(); });
  context.report.device = with_engines.front()->info();
  context.report.engine = with_engines.front()->engine();
  return with_engines;
}

class Bench {
 public:
  Bench(const Job& job, const Devices& devices, LoadedModel& model, Context& context)
      : job_(job),
        context_(context),
        report_(context.report),
        devices_(devices),
        model_(model),
        given_(bind_and_run_reference(model_, input_options(job), false, context)),
        frozen_(freeze_reported(model_, given_.inputs, *devices_.front(), job, context)),
        reference_(model_),
        own_dtype_(dtype_name(main_dtype(model_.weights()).value_or(at::kFloat))) {}

  void run() {
    report_cost(model_, given_, job_, context_);
    report_.timings = {.load_ms = model_.load_ms(), .optimize_ms = frozen_.freeze_ms};
    std::set<int64_t> sizes(job_.bench.batch_sizes.begin(), job_.bench.batch_sizes.end());
    if (sizes.empty()) sizes = {batch_size_of(given_.inputs)};
    for (const int64_t size : sizes) {
      try {
        measure(call_of_size(size), size);
      } catch (const Error& error) {
        if (error.code() == ExitCode::CannotWrite) throw;
        const Device& device = error.code() == ExitCode::FailsOnDevice ? *devices_.front() : cpu_device();
        record_failure(benchmark_.cases.emplace_back(BenchCase{device.type(), own_dtype_, size, device.engine().name}),
                       error);
      }
      benchmark_.crossovers = crossovers_of(benchmark_.cases);
      report_.bench = benchmark_;
    }
    remove_repeats(report_.findings);
    if (failure_) throw Error(*failure_);
  }

 private:
  Call call_of_size(int64_t size) {
    const int64_t given = batch_size_of(given_.inputs);
    if (size == given || !given_.reference) return given_;
    context_.enter(Stage::Cpu);
    if (effects_of(frozen_.program).keeps_state) reference_.reset_state();
    Call call;
    try {
      call.inputs = with_batch_size(given_.inputs, size);
      model_.require_accepted(call.inputs);
      call.reference = reference_.run(call.inputs, job_.seed);
    } catch (const Error&) {
      throw;
    } catch (const std::exception& error) {
      throw Error(ExitCode::FailsOnCpu, explain_exception(error));
    }
    if (outputs_follow(given_.reference->outputs, given, call.reference->outputs, size)) return call;
    throw Error(ExitCode::FailsOnCpu, "no output has a row for each item", "The trace may have fixed its batch size.");
  }

  void record_failure(BenchCase& result, const Error& error) {
    context_.add(findings_of(error));
    result.error = error.problem();
    if (!failure_) failure_ = error.about(describe_case(result));
  }

  BenchVariant prepare(const Device& device, const std::string& dtype, const Call& call, int64_t size) {
    const bool numbered = device.handle().is_cuda() && device.handle().index() > 0;
    BenchVariant variant{{numbered ? device.handle().str() : device.type(), dtype.empty() ? own_dtype_ : dtype, size,
                          device.engine().name}};
    SessionOptions options = session_options(job_);
    options.adapt.dtype = dtype;
    if (device.is_cpu()) options.adapt.workarounds = {};
    try {
      CheckedRun run = run_and_compare(model_, frozen_.program, call, device, options, context_);
      require_known_outputs(job_.comparison, run.outputs);
      run = with_plan(std::move(run), call, job_.seed, context_);
      context_.add(run.findings);
      variant.comparison = run.comparison;
      require_match(run.comparison);
      variant.result.optimization = run.session->take_plan_info();
      variant.session = std::move(run.session);
      variant.first_call = run.first_call;
    } catch (const Error& error) {
      record_failure(variant.result, error);
    }
    return variant;
  }

  void measure(const Call& call, int64_t size) {
    std::vector<BenchVariant> variants;
    variants.push_back(prepare(cpu_device(), "", call, size));
    for (const auto& device : devices_) {
      for (const std::string& dtype : job_.bench.dtypes.empty() ? std::vector<std::string>{""} : job_.bench.dtypes) {
        if (!device->is_cpu() || (!dtype.empty() && dtype != own_dtype_))
          variants.push_back(prepare(*device, dtype, call, size));
      }
    }
    context_.enter(Stage::Device);
    try {
      context_.add(time_variants(variants, job_.timing, job_.bench.rounds, context_));
    } catch (const std::exception& error) {
      throw device_failure(error, *devices_.front());
    }
    if (!report_.comparison) describe_first(variants.front(), variants[std::min<size_t>(1, variants.size() - 1)]);
    for (const BenchVariant& variant : variants) benchmark_.cases.push_back(variant.result);
  }

  // The keys that `run` has too, and the profile, are about the first device and dtype at the smallest size.
  void describe_first(const BenchVariant& cpu, const BenchVariant& device) {
    report_.comparison = device.comparison;
    report_.optimization = device.result.optimization;
    const FirstCall& first_call = device.first_call;
    Timings& timings = report_.timings.emplace();
    timings = {.load_ms = model_.load_ms(),
               .optimize_ms = frozen_.freeze_ms,
               .move_ms = first_call.move_ms,
               .first_call_ms = first_call.call_ms,
               .transfer_ms = device.result.transfer_ms,
               .device = device.result.latency,
               .cpu = cpu.result.latency,
               .cpu_threads = at::get_num_threads()};
    if (device.result.speedup && device.result.speedup_with_transfer) {
      timings.speedup = device.result.speedup->value;
      timings.speedup_with_transfer = device.result.speedup_with_transfer->value;
    }
    if (!cpu.session || !device.session || (!job_.bench.profile && job_.bench.trace.empty())) return;
    context_.enter(Stage::Device);
    const Profiled profiled = profile_both(model_, cpu.session->runner(), device.session->runner());
    if (job_.bench.profile) benchmark_.profile = profiled.profile;
    if (!job_.bench.trace.empty()) write_whole_file(job_.bench.trace, profiled.trace);
  }

  const Job& job_;
  Context& context_;
  Report& report_;
  const Devices& devices_;
  LoadedModel& model_;
  Call given_;
  FrozenModel frozen_;
  CpuReference reference_;
  std::string own_dtype_;
  Benchmark benchmark_;
  std::optional<Error> failure_;
};

}  // namespace

void bench_model(const Job& job, Context& context) {
  if (is_debug_build || contains(at::show_config(), "BUILD_TYPE=Debug"))
    context.report.findings.push_back(
        {FindingKind::DebugBuild, Severity::Warning, "mpsrun or libtorch is a debug build, whose times mean little"});
  const Devices devices = open_devices(job, context);
  LoadedModel model = load_model(job, context);
  context.report.timings = {.load_ms = model.load_ms()};
  if (generates_text(model, job.answer.task)) {
    bench_generation(job, devices, model, context);
  } else {
    Bench(job, devices, model, context).run();
  }
}

}  // namespace mpsrun
