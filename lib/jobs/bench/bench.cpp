#include <ATen/Parallel.h>
#include <ATen/Version.h>

#include "base/text.h"
#include "base/whole_file.h"
#include "formats/dtype.h"
#include "jobs/bench/profiling.h"
#include "jobs/bench/sweep.h"
#include "jobs/jobs.h"
#include "jobs/opening.h"
#include "jobs/speed.h"
#include "jobs/verdict.h"
#include "model/source.h"

namespace mpsrun {
namespace {

#ifdef NDEBUG
constexpr bool is_debug_build = false;
#else
constexpr bool is_debug_build = true;
#endif

using Devices = std::vector<std::unique_ptr<Device>>;

// The first is the one that the report is about.
Devices open_devices(const Job& job, Progress& progress) {
  Devices devices;
  for (const std::string& name : job.bench.devices.empty() ? std::vector{job.device} : job.bench.devices) {
    std::unique_ptr<Device> device = open_reported_device(name, job, progress);
    if (std::ranges::none_of(devices, [&](const auto& other) { return other->handle() == device->handle(); }))
      devices.push_back(std::move(device));
  }
  std::ranges::stable_partition(devices, [](const auto& device) { return !device->is_cpu(); });
  progress.report.device = devices.front()->info();
  return devices;
}

class Bench {
 public:
  Bench(const Job& job, Progress& progress)
      : job_(job),
        progress_(progress),
        report_(progress.report),
        devices_(open_devices(job, progress)),
        subject_(job, progress),
        given_(bind_and_run_reference(subject_, progress)),
        tuned_(prepare_program(subject_, given_.inputs, *devices_.front(), progress)),
        own_dtype_(dtype_name(main_dtype(subject_.weights()).value_or(at::kFloat))) {}

  void run() {
    std::set<int64_t> sizes(job_.bench.batch_sizes.begin(), job_.bench.batch_sizes.end());
    if (sizes.empty()) sizes = {batch_size_of(given_.inputs)};
    for (const int64_t size : sizes) {
      try {
        measure(call_of_size(size), size);
      } catch (const Error& error) {
        if (error.code() == ExitCode::CannotWrite) throw;
        const std::string device = error.code() == ExitCode::FailsOnDevice ? devices_.front()->type() : "cpu";
        record_failure(benchmark_.cases.emplace_back(BenchCase{device, own_dtype_, size}), error);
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
    progress_.enter(Stage::Cpu);
    if (!reference_module_ || effects_of(tuned_).keeps_state) reference_module_ = subject_.take_module();
    Call call;
    try {
      call.inputs = with_batch_size(given_.inputs, size);
      call.reference = run_reference(subject_, *reference_module_, call.inputs, job_.seed);
    } catch (const Error&) {
      throw;
    } catch (const std::exception& error) {
      throw Error(ExitCode::FailsOnCpu, explain_exception(error));
    }
    if (outputs_follow(given_.reference->outputs, given, call.reference->outputs, size)) return call;
    throw Error(ExitCode::FailsOnCpu, "no output has a row for each item", "The trace may have fixed its batch size.");
  }

  void record_failure(BenchCase& result, const Error& error) {
    result.error = error.problem();
    if (!failure_) failure_ = error.about(describe_case(result));
  }

  Contender prepare(const Device& device, const std::string& dtype, const Call& call, int64_t size) {
    const bool numbered = device.handle().is_cuda() && device.handle().index() > 0;
    Contender contender{{numbered ? device.handle().str() : device.type(), dtype.empty() ? own_dtype_ : dtype, size}};
    try {
      const Adaptation adaptation{dtype, device.is_cpu() ? Remedies() : job_.remedies};
      auto deployment = std::make_unique<Deployment>(subject_, tuned_, call.inputs, device, adaptation, progress_);
      require_known_outputs(job_.comparison, deployment->outputs());
      contender.comparison = compare_with_cpu(subject_, call, tuned_, *deployment, deployment->outputs(), progress_);
      require_match(contender.comparison, job_);
      contender.result.optimization = add_plan(job_, *deployment, call, progress_);
      contender.deployment = std::move(deployment);
    } catch (const Error& error) {
      record_failure(contender.result, error);
    }
    return contender;
  }

  void measure(const Call& call, int64_t size) {
    std::vector<Contender> contenders;
    contenders.push_back(prepare(cpu_device(), "", call, size));
    for (const auto& device : devices_) {
      for (const std::string& dtype : job_.bench.dtypes.empty() ? std::vector<std::string>{""} : job_.bench.dtypes) {
        if (!device->is_cpu() || (!dtype.empty() && dtype != own_dtype_))
          contenders.push_back(prepare(*device, dtype, call, size));
      }
    }
    try {
      race(contenders, job_, progress_);
    } catch (const std::exception& error) {
      throw device_failure(error, *devices_.front());
    }
    if (!report_.comparison) describe_first(contenders.front(), contenders[std::min<size_t>(1, contenders.size() - 1)]);
    for (const Contender& contender : contenders) benchmark_.cases.push_back(contender.result);
  }

  // The keys that `run` has too, and the profile, are about the first device and dtype at the smallest size.
  void describe_first(const Contender& cpu, const Contender& device) {
    report_.comparison = device.comparison;
    report_.optimization = device.result.optimization;
    Timings& timings = progress_.timings();
    timings = {.load_ms = timings.load_ms,
               .optimize_ms = timings.optimize_ms,
               .transfer_ms = device.result.transfer_ms,
               .device = device.result.latency,
               .cpu = cpu.result.latency,
               .cpu_threads = at::get_num_threads()};
    if (device.result.speedup && device.result.speedup_with_transfer) {
      timings.speedup = device.result.speedup->value;
      timings.speedup_with_transfer = device.result.speedup_with_transfer->value;
    }
    if (!cpu.deployment || !device.deployment || (!job_.bench.profile && job_.bench.trace.empty())) return;
    progress_.enter(Stage::Device);
    const Profiled profiled = profile_both(subject_, *cpu.deployment, *device.deployment);
    if (job_.bench.profile) benchmark_.profile = profiled.profile;
    if (!job_.bench.trace.empty()) write_whole_file(job_.bench.trace, profiled.trace);
  }

  const Job& job_;
  Progress& progress_;
  Report& report_;
  Devices devices_;
  Subject subject_;
  Call given_;
  Program tuned_;
  std::string own_dtype_;
  std::optional<torch::jit::Module> reference_module_;
  Benchmark benchmark_;
  std::optional<Error> failure_;
};

}  // namespace

void bench_model(const Job& job, Progress& progress) {
  if (is_debug_build || contains(at::show_config(), "BUILD_TYPE=Debug"))
    progress.report.findings.push_back(
        {"debug_build", Severity::Warning, "mpsrun or libtorch is a debug build, whose times mean little"});
  Bench(job, progress).run();
}

}  // namespace mpsrun
