#include "commands/commands.h"

#include <ATen/Parallel.h>
#include <torch/version.h>

#include <filesystem>

#include "base/text.h"
#include "device/host.h"
#include "graph/ir/file_access.h"
#include "graph/runtime/exceptions.h"
#include "graph/runtime/model_output.h"

namespace mpsrun {

void perform(const Job& job, Context& context) {
  context.report.libtorch = TORCH_VERSION;
  const ModelOutput output(context);
  forget_applied_workarounds();
  try {
    if (job.in_suite) ModelOutput::mute();
    if (!job.directory.empty()) std::filesystem::current_path(job.directory);
    set_limits(job.limits);
    if (!job.allow_file_access) forbid_file_access();
    if (job.threads) at::set_num_threads(*job.threads);
    context.report.machine = {chip_name(), system_name(), at::get_num_threads()};
    switch (job.command) {
      case Command::Run: run_model(job, context); break;
      case Command::Inspect: inspect_model(job, context); break;
      case Command::Check: check_model(job, context); break;
      case Command::Diff: diff_model(job, context); break;
      case Command::Doctor: examine_devices(job, context); break;
      case Command::Bench: bench_model(job, context); break;
      case Command::Batch: batch_model(job, context); break;
      case Command::Fix: fix_model(job, context); break;
      case Command::Compare: compare_models(job, context); break;
      case Command::Chat: chat_with_model(job, context); break;
      case Command::Export: break;  // Python does that, without a worker.
    }
  } catch (const Error& error) {
    context.add_new(findings_of(error));
    context.report.fail(error);
  } catch (const std::exception& error) {
    context.log(error.what());
    context.report.fail(Error(ExitCode::InternalFault, explain_exception(error).message,
                              "This is a fault in mpsrun. Please report it, with what -v prints."));
  }
  context.add(output.fallbacks());
  if (context.report.machine) context.report.machine->peak_memory_bytes = peak_memory_bytes();
  context.enter(Stage::Done);
}

}  // namespace mpsrun
