#include <CLI/CLI.hpp>

#include "commands.h"
#include "supervise/examination.h"

namespace mpsrun {

void add_doctor_command(CLI::App& app, Request& request) {
  Job& job = request.job;
  CLI::App& doctor = add_command(app, "doctor", "Tell whether this machine's GPU is usable", Command::Doctor, request,
                                 [&job](const LogSink& log) { return examine_machine(job, log); });
  doctor.add_flag_callback(
      "--self-test", [&job] { job.self_test.emplace(); }, "Runs many operators, dtypes and strides against the CPU");
  add_device_option(doctor, job, "Only this device: mps, cuda[:N], cpu or mps-emulated");
  add_general_options(doctor, job, request.presentation);
  for (const char* flag : {"--load-library", "--allow-file-access", "--limit"})
    doctor.remove_option(doctor.get_option(flag));
  doctor.footer(
      "Examples:\n"
      "  mpsrun doctor\n"
      "  mpsrun doctor --self-test --json > doctor.json");
}

}  // namespace mpsrun
