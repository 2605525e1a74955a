#include "base/fingerprint.h"
#include "commands/commands.h"
#include "commands/first_steps.h"
#include "commands/quantize/savings.h"
#include "graph/import/inspection.h"
#include "graph/import/missing_operator.h"

namespace mpsrun {
namespace {

// What the archive tells stays in the report if the model does not load.
Inspection& describe_file(const Job& job, Report& report) {
  for (const std::string& library : job.libraries) load_operator_library(library);
  const ModelFile file(job.model, job.model, job.method);
  Inspection& found = report.inspection.emplace(describe_archive(file));
  try {
    found = describe_model(file, job.inspect_code);
  } catch (const Error&) {
    file.source().describe_unloadable(found);
    throw;
  }
  return found;
}

void describe_inputs(LoadedModel& model, InputOptions options, Report& report) {
  options.may_run_methods = false;
  try {
    report.inputs = candidate_arguments(model, options).front().info;
  } catch (const Error& error) {
    if (!options.inputs.empty()) throw;
    report.findings.push_back(
        {.kind = FindingKind::InputsUnknown, .message = error.problem().message, .hint = error.problem().hint});
  }
}

}  // namespace

void inspect_model(const Job& job, Context& context) {
  Report& report = context.report;
  context.enter(Stage::Load);
  report.model = {job.model, ""};
  Inspection& found = describe_file(job, report);
  if (found.methods.empty()) return;

  LoadOptions options = load_options(job);
  const bool lacks_forward = std::ranges::count(found.methods, "forward", &MethodInfo::name) == 0;
  if (job.method == "forward" && lacks_forward) options.method = found.methods.front().name;
  options.allows_file_access = job.allow_file_access || !job.inspect_runs;
  OpenedModel opened = open_model(options, context);
  report.model = {job.model, options.method, opened.signature, file_fingerprint(job.model)};
  // The others are about what a run would do with the file, which is described here as it was saved.
  std::ranges::copy_if(opened.findings, std::back_inserter(report.findings), [](const Finding& finding) {
    return finding.kind == FindingKind::FileAccess || finding.kind == FindingKind::MobileOptimized;
  });
  LoadedModel model(std::move(opened), context);
  context.add(model.findings());
  report_quantization(model, job, context);
  found.operators = operators_in(model);
  found.state = state_in(model);

  if (!job.inspect_runs) {
    describe_inputs(model, input_options(job), report);
    return;
  }
  const Call call = bind_and_run_reference(model, input_options(job), false, context);
  if (call.reference) report.outputs = describe_contents(call.reference->outputs);
}

}  // namespace mpsrun
