#include "jobs/subject.h"

#include <ATen/core/grad_mode.h>

#include "base/clock.h"
#include "base/fingerprint.h"
#include "base/text.h"
#include "measure/timing.h"
#include "model/file_access.h"
#include "model/source.h"
#include "model/whole_graph.h"
#include "passes/optimize.h"
#include "passes/repairs.h"
#include "values/bind.h"

namespace mpsrun {

namespace {

void flag_file_access(const torch::jit::Module& module, Findings& findings) {
  for (const Node* node : all_code(module)) {
    if (touches_files(*node))
      add_once(findings, {"file_access", Severity::Warning, op_name(*node) + " reads or writes files", where_of(*node),
                          op_name(*node)});
  }
}

void refuse_file_access(Graph& graph) {
  for (const Node* node : all_nodes(graph)) {
    if (touches_files(*node))
      throw Error(ExitCode::BadInput,
                  Problem{concat("the model touches files, with ", op_name(*node)), file_access_hint, where_of(*node)});
  }
}

double start_loading(const Progress& progress) {
  progress.enter(Stage::Load);
  return now_milliseconds();
}

}  // namespace

Subject::Subject(const Job& job, Progress& progress) : job_(job), start_ms_(start_loading(progress)), file_(job.model) {
  for (const std::string& library : job.libraries) load_operator_library(library);
  Findings& findings = progress.report.findings;
  const torch::jit::Module loaded = file_.load(&findings);
  progress.timings().load_ms = now_milliseconds() - start_ms_;
  schema_ = std::make_unique<c10::FunctionSchema>(require_method(loaded, job.method).function().getSchema());
  progress.report.model = {job.model, job.method, signature_of(*schema_), job.once ? "" : file_fingerprint(job.model)};

  flag_file_access(loaded, findings);
  if (!job.calls.empty()) progress.enter(Stage::Cpu);
  set_up(loaded);
  module_ = loaded;
  types_ = loaded._ivalue()->compilation_unit();
  graph_ = whole_graph(loaded, job.method);
  if (!job.allow_file_access && (job.command != Command::Inspect || job.inspect_runs)) refuse_file_access(*graph_);
  weights_ = weights_of(loaded, *graph_);
  modules_ = module_tree(loaded);
  calls_autograd_ = calls_autograd(*graph_);
  for (const Node* node : nodes_in_training_mode(*graph_)) {
    add_once(findings, {"training_mode", Severity::Warning, op_name(*node) + " is fixed in training mode",
                        where_of(*node), op_name(*node), "If that is not meant, call model.eval() before tracing."});
  }
}

const torch::jit::Module& Subject::module() {
  if (!module_) {
    module_ = file_.load();
    set_up(*module_);
  }
  return *module_;
}

torch::jit::Module Subject::take_module() {
  torch::jit::Module taken = module();
  module_.reset();
  return taken;
}

void Subject::set_up(const torch::jit::Module& module) const {
  for (const std::string& name : job_.calls) {
    const torch::jit::Method method = require_method(module, name, "--call");
    const c10::FunctionSchema& schema = method.function().getSchema();
    if (!std::ranges::all_of(parameters_of(schema),
                             [](const c10::Argument& parameter) { return parameter.default_value().has_value(); })) {
      throw Error(ExitCode::BadInput,
                  concat("--call takes a method that needs no arguments, not ", signature_of(schema)));
    }
    try {
      const at::NoGradGuard no_grad;
      cpu_device().seed(job_.seed);
      method({});
    } catch (const std::exception& error) {
      throw Error(ExitCode::FailsOnCpu, explain_exception(error)).about(name);
    }
  }
}

Leaves Subject::call(const torch::jit::Module& module, const Stack& arguments) const {
  const at::AutoGradMode grad_mode(calls_autograd_);
  return leaves_of(call_method(module, job_.method, arguments));
}

}  // namespace mpsrun
