#include "jobs/reference.h"

#include <ATen/CPUGeneratorImpl.h>

#include "base/text.h"
#include "base/wording.h"
#include "device/device.h"
#include "formats/dtype.h"
#include "formats/nested.h"
#include "jobs/blanks.h"
#include "jobs/model_output.h"
#include "model/source.h"
#include "passes/survey.h"

namespace mpsrun {
namespace {

// A model whose layers disagree about their dtype fails on every device.
void report_odd_weights(const Subject& subject, Findings& findings) {
  const auto usual = main_dtype(subject.weights());
  for (const Weight& weight : subject.weights()) {
    if (!usual || !c10::isFloatingType(weight.dtype) || weight.dtype == *usual) continue;
    findings.push_back(
        {"mixed_dtypes", Severity::Error,
         concat(weight.label(), " is ", dtype_name(weight.dtype), ", and most weights are ", dtype_name(*usual)),
         where_of(*weight.reader)});
  }
}

}  // namespace

Error explain_cpu_failure(const Subject& subject, const Arguments& arguments, Problem problem, Findings& findings) {
  if (arguments.objection) return *arguments.objection;
  std::vector<std::string> forms;
  for (const ValueInfo& info : arguments.info) {
    if (info.shape) forms.push_back(concat(info.name, " as ", info.dtype, ' ', format_shape(*info.shape)));
  }
  if (!arguments.inferred.empty()) {
    return {ExitCode::BadInput,
            Problem{concat("the inputs could not be inferred: with ", list_some(forms), ", ", problem.message),
                    command_to_complete(subject, arguments.inferred), problem.where}};
  }
  if (contains(lowercase(problem.message), "type")) report_odd_weights(subject, findings);
  if (!forms.empty()) problem.hint = concat("It was given ", list_some(forms), '.');
  if (is_out_of_memory(problem.message)) problem.hint += " Try a smaller batch.";
  return {ExitCode::FailsOnCpu, problem};
}

Reference run_reference(const Subject& subject, const torch::jit::Module& module, const Stack& inputs, uint64_t seed) {
  const Stack own_inputs = map_tensors(inputs, [](const at::Tensor& tensor) { return cpu_device().upload(tensor); });
  cpu_device().seed(seed);
  const at::Generator& generator = at::detail::getDefaultCPUGenerator();
  const at::Tensor state = generator.get_state();
  Leaves outputs = subject.call(module, own_inputs);
  return {std::move(outputs), !state.equal(generator.get_state())};
}

Call bind_and_run_reference(Subject& subject, Progress& progress) {
  progress.enter(Stage::Inputs);
  const std::vector<Arguments> candidates = candidate_arguments(subject);
  Findings& findings = progress.report.findings;
  const auto accept = [&](const Arguments& arguments, std::optional<Reference> reference) {
    findings.insert(findings.end(), arguments.findings.begin(), arguments.findings.end());
    return Call{arguments.values, std::move(reference)};
  };
  progress.report.inputs = candidates.front().info;
  if (subject.job().once && candidates.size() == 1 && candidates.front().inferred.empty())
    return accept(candidates.front(), std::nullopt);

  std::vector<Problem> failures;
  for (const Arguments& arguments : candidates) {
    progress.report.inputs = arguments.info;
    progress.enter(Stage::Cpu);
    try {
      Reference reference = run_reference(subject, subject.take_module(), arguments.values, subject.job().seed);
      ModelOutput::mute();
      return accept(arguments, subject.job().once ? std::nullopt : std::optional(std::move(reference)));
    } catch (const Error&) {
      throw;
    } catch (const std::exception& error) {
      progress.log(error.what());
      failures.push_back(explain_exception(error));
    }
  }
  progress.report.inputs = candidates.front().info;
  throw explain_cpu_failure(subject, candidates.front(), failures.front(), findings);
}

}  // namespace mpsrun
