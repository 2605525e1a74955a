#include "jobs/jobs.h"

#include <ATen/Parallel.h>
#include <torch/version.h>

#include <filesystem>

#include "base/text.h"
#include "device/host.h"
#include "jobs/model_output.h"
#include "model/file_access.h"
#include "model/source.h"

namespace mpsrun {

void perform(const Job& job, Progress& progress) {
  progress.report.libtorch = TORCH_VERSION;
  try {
    const ModelOutput output(progress);
    if (job.in_suite) ModelOutput::mute();
    if (!job.directory.empty()) std::filesystem::current_path(job.directory);
    set_limits(job.limits);
    if (!job.allow_file_access) forbid_file_access();
    if (job.threads) at::set_num_threads(*job.threads);
    progress.report.machine = {chip_name(), system_name(), at::get_num_threads()};
    switch (job.command) {
      case Command::Run: run_model(job, progress); break;
      case Command::Inspect: inspect_model(job, progress); break;
      case Command::Check: check_model(job, progress); break;
      case Command::Diff: diff_model(job, progress); break;
      case Command::Doctor: examine(job, progress); break;
      case Command::Bench: bench_model(job, progress); break;
      case Command::Batch: batch_model(job, progress); break;
      case Command::Fix: fix_model(job, progress); break;
    }
  } catch (const Error& error) {
    progress.report.fail(error);
  } catch (const std::exception& error) {
    progress.log(error.what());
    progress.report.fail(Error(ExitCode::InternalFault, explain_exception(error).message,
                               "This is a fault in mpsrun. Please report it, with what -v prints."));
  }
  if (progress.report.machine) progress.report.machine->peak_memory_bytes = peak_resident_bytes();
  progress.enter(Stage::Done);
}

}  // namespace mpsrun
