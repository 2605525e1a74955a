#include <CLI/CLI.hpp>

#include "commands.h"
#include "doctor/self_test_report.h"
#include "process/doctor.h"

namespace mpsrun {

void add_doctor_command(CLI::App& app, Request& request) {
  Job& job = request.job;
  CLI::App& doctor = add_command(app, "doctor", "Tell whether this machine's GPU is usable", Command::Doctor, request,
                                 [&job](const LogSink& log) {
                                   const Report report = run_doctor(job, log);
                                   return job.self_test ? finish_self_test(report, job, log) : report;
                                 });
  doctor.add_flag_callback(
      "--self-test", [&job] { job.self_test.emplace(); },
      "Runs many operators and small models against the CPU, and saves a report");
  doctor.add_option("-o,--output", job.output, "Where it saves that (default: mpsrun-self-test.json)")
      ->type_name("FILE")
      ->needs("--self-test");
  add_device_option(doctor, job, "Only this device: mps, cuda[:N], cpu or mps-emulated");
  add_general_options(doctor, job, request.presentation);
  for (const char* flag : {"--load-library", "--allow-file-access", "--limit"})
    doctor.remove_option(doctor.get_option(flag));
  doctor.footer(
      "Examples:\n"
      "  mpsrun doctor\n"
      "  mpsrun doctor --self-test -o report.json");
}

}  // namespace mpsrun
