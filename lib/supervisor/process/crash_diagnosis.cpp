#include "process/crash_diagnosis.h"

#include <sys/wait.h>

#include <csignal>
#include <map>

#include "base/text.h"
#include "base/wording.h"

namespace mpsrun {
namespace {

ExitCode blame(const LastKnown& last) {
  switch (last.stage) {
    case Stage::Probe: return ExitCode::DeviceUnusable;
    case Stage::Load: return ExitCode::BadModelFile;
    case Stage::Inputs: return ExitCode::BadInput;
    case Stage::Cpu: return ExitCode::FailsOnCpu;
    case Stage::Plan:
    case Stage::Items:
    case Stage::Device: return ExitCode::FailsOnDevice;
    case Stage::Write: return ExitCode::CannotWrite;
    default: return ExitCode::InternalFault;
  }
}

std::string describe_death(int wait_status) {
  if (!WIFSIGNALED(wait_status)) return concat("the worker exited with status ", WEXITSTATUS(wait_status));
  static const std::map<int, std::string> causes{
      {SIGFPE, "arithmetic fault (SIGFPE), as from an integer division by zero,"},
      {SIGSEGV, "segmentation fault (SIGSEGV)"},
      {SIGBUS, "bus error (SIGBUS)"},
      {SIGABRT, "abort (SIGABRT)"},
      {SIGILL, "illegal instruction (SIGILL)"},
      {SIGTRAP, "trap (SIGTRAP)"},
      {SIGKILL, "killed (SIGKILL), as when memory runs out,"}};
  const auto cause = causes.find(WTERMSIG(wait_status));
  return cause != causes.end() ? cause->second : concat("signal ", WTERMSIG(wait_status));
}

}  // namespace

std::string describe_stage(const LastKnown& last) {
  switch (last.stage) {
    case Stage::Start: return "starting";
    case Stage::Probe: return "probing the device";
    case Stage::Load: return "loading the model";
    case Stage::Inputs: return "preparing the inputs";
    case Stage::Cpu: return "running on the CPU";
    case Stage::Adapt: return "adapting the model";
    case Stage::Device: return "running on " + device_label(last.report);
    case Stage::Compare: return "comparing the outputs";
    case Stage::Plan: return "optimising the model";
    case Stage::Write: return "writing the outputs";
    case Stage::Items: return "running the items";
    case Stage::Done: break;
  }
  return "finishing";
}

Finding plan_abandoned(const Problem& ending) {
  return {FindingKind::PlanAbandoned, Severity::Warning, "the model runs without a plan, after: " + ending.message,
          ending.where};
}

Error explain_signal(const LastKnown& last, int signal) {
  const bool interrupted = signal == SIGINT;
  return {interrupted ? ExitCode::Interrupted : ExitCode::Terminated,
          Problem{.message = concat(interrupted ? "interrupted" : "terminated", " while ", describe_stage(last)),
                  .where = last.where}};
}

Error explain_timeout(const LastKnown& last, double seconds) {
  return {ExitCode::TimedOut,
          Problem{concat("the time limit of ", format_number(seconds), " s passed while ", describe_stage(last)),
                  "Raise --timeout if the model is only slow.", last.where}};
}

Error explain_crash(const LastKnown& last, int wait_status) {
  if (WIFSIGNALED(wait_status) && (WTERMSIG(wait_status) == SIGINT || WTERMSIG(wait_status) == SIGTERM)) {
    return explain_signal(last, WTERMSIG(wait_status));
  }
  const ExitCode code = blame(last);
  Problem problem{.message = concat(describe_death(wait_status), " while ", describe_stage(last)), .where = last.where};
  if (last.stage == Stage::Start) problem.hint = "If libtorch was moved or upgraded, build mpsrun again.";
  if (last.stage == Stage::Adapt) problem.hint = "--optimize off skips most of that step.";
  return {code, problem};
}

}  // namespace mpsrun
