#include <torch/csrc/jit/serialization/python_print.h>

#include "base/text.h"
#include "device/mps_rules.h"
#include "formats/dtype.h"
#include "jobs/jobs.h"
#include "jobs/reference.h"
#include "model/whole_graph.h"
#include "values/bind.h"

namespace mpsrun {
namespace {

using torch::jit::Module;

std::vector<WeightTotal> total_by_dtype(const std::vector<Weight>& weights) {
  std::map<c10::ScalarType, WeightTotal> totals;
  for (const Weight& weight : weights) {
    WeightTotal& total = totals.try_emplace(weight.dtype, WeightTotal{dtype_name(weight.dtype)}).first->second;
    total.tensors += 1;
    total.elements += weight.elements;
    total.bytes += weight.elements * static_cast<int64_t>(c10::elementSize(weight.dtype));
  }
  std::vector<WeightTotal> sorted;
  std::ranges::transform(totals, std::back_inserter(sorted), [](const auto& entry) { return entry.second; });
  std::ranges::stable_sort(sorted, std::greater(), &WeightTotal::bytes);
  return sorted;
}

std::vector<OperatorCount> count_operators(Graph& graph) {
  std::map<std::string, OperatorCount> counts;
  for (const Node* node : all_nodes(graph)) {
    if (!is_operator(*node)) continue;
    OperatorCount& entry = counts.try_emplace(op_name(*node), OperatorCount{op_name(*node)}).first->second;
    entry.count += 1;
    entry.on_mps = entry.on_mps && !mps_rules::missing_kernel(node->schema());
  }
  std::vector<OperatorCount> sorted;
  std::ranges::transform(counts, std::back_inserter(sorted), [](const auto& entry) { return entry.second; });
  std::ranges::stable_sort(sorted, std::greater(), &OperatorCount::count);
  return sorted;
}

std::string code_of(const Module& root) {
  std::string code;
  std::set<c10::ClassTypePtr> printed;
  for (const auto& [path, module] : root.named_modules()) {
    if (module.get_methods().empty() || !printed.insert(module.type()).second) continue;
    std::vector<c10::IValue> constants;
    torch::jit::PrintDepsTable dependencies;
    torch::jit::PythonPrint printer(constants, dependencies);
    for (const torch::jit::Method& method : module.get_methods()) printer.printMethod(method.function());
    code += concat("# ", path.empty() ? "" : path + ": ", type_name(module.type()), '\n', printer.str(), '\n');
  }
  return code;
}

Inspection describe_file(const Job& job) {
  for (const std::string& library : job.libraries) load_operator_library(library);
  const ModelFile file(job.model);
  const Module module = file.read();
  Inspection found;
  found.file_bytes = static_cast<int64_t>(std::filesystem::file_size(job.model));
  found.saved_on = file.facts().saved_on.empty() ? "cpu" : file.facts().saved_on;
  found.saved_in_training_mode = module.attr("training", false).toBool();
  found.modules = module_tree(module);
  found.parameters = found.modules.front().parameters;
  for (ModuleInfo& info : found.modules) info.type = split(info.type, '.').back();
  for (const auto& [name, bytes] : file.facts().extra_files)
    found.extra_files.push_back({name, static_cast<int64_t>(bytes.size())});

  std::vector<std::shared_ptr<Graph>> graphs;
  for (const torch::jit::Method& method : module.get_methods()) {
    const c10::FunctionSchema& schema = method.function().getSchema();
    found.methods.push_back({method.name(), signature_of(schema), type_name(schema.returns()[0].type())});
    graphs.push_back(whole_graph(module, method.name()));
  }
  found.weights = total_by_dtype(every_weight(module, graphs));
  if (job.inspect_code) found.code = code_of(module);
  return found;
}

void describe_inputs(Subject& subject, Progress& progress) {
  try {
    progress.report.inputs = candidate_arguments(subject).front().info;
  } catch (const Error& error) {
    if (!subject.job().inputs.empty()) throw;
    progress.report.findings.push_back(
        {.kind = "inputs_unknown", .message = error.problem().message, .hint = error.problem().hint});
  }
}

}  // namespace

void inspect_model(const Job& job, Progress& progress) {
  Report& report = progress.report;
  progress.enter(Stage::Load);
  report.model = {job.model, ""};
  Inspection& found = report.inspection.emplace(describe_file(job));
  if (found.methods.empty()) return;

  Job about_method = job;
  if (job.method == "forward" && std::ranges::count(found.methods, job.method, &MethodInfo::name) == 0)
    about_method.method = found.methods.front().name;
  Subject subject(about_method, progress);
  std::erase_if(report.findings, [](const Finding& finding) {
    return finding.kind != "training_mode" && finding.kind != "file_access";
  });
  found.operators = count_operators(subject.graph());
  found.state = state_of(subject.graph(), written_values(subject.graph().shared_from_this()));
  if (!job.inspect_runs) {
    describe_inputs(subject, progress);
  } else if (const Call call = bind_and_run_reference(subject, progress); call.reference) {
    report.outputs = describe_contents(call.reference->outputs);
  }
  report.timings.reset();
}

}  // namespace mpsrun
