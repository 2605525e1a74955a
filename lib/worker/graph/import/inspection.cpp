#include "graph/import/inspection.h"

#include <torch/csrc/jit/ir/alias_analysis.h>
#include <torch/csrc/jit/serialization/python_print.h>

#include "base/text.h"
#include "data/tensor/dtype.h"
#include "data/tensor/schema.h"
#include "data/tensor/storage.h"
#include "device/mps_rules.h"
#include "graph/ir/hidden_aliases.h"
#include "graph/ir/whole_graph.h"

namespace mpsrun {
namespace {

using torch::jit::Module;

std::vector<WeightTotal> total_by_dtype(const std::vector<Weight>& weights) {
  std::map<c10::ScalarType, WeightTotal> totals;
  for (const Weight& weight : weights) {
    WeightTotal& total = totals.try_emplace(weight.dtype, WeightTotal{dtype_name(weight.dtype)}).first->second;
    total.tensors += 1;
    total.elements += weight.elements;
    total.bytes += weight.bytes();
  }
  std::vector<WeightTotal> sorted;
  std::ranges::transform(totals, std::back_inserter(sorted), [](const auto& entry) { return entry.second; });
  std::ranges::stable_sort(sorted, std::greater(), &WeightTotal::bytes);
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

}  // namespace

Inspection describe_archive(const ModelFile& file) {
  const ModelSource& source = file.source();
  Inspection found;
  found.format = source.format() == ModelFormat::Exported ? "torch.export" : "TorchScript";
  found.file_bytes = static_cast<int64_t>(std::filesystem::file_size(file.path()));
  found.saved_on = source.saved_on().empty() ? "cpu" : source.saved_on();
  for (const auto& [name, bytes] : file.facts().extra_files)
    found.extra_files.push_back({name, static_cast<int64_t>(bytes.size())});
  source.describe(found);
  return found;
}

Inspection describe_model(const ModelFile& file, bool with_code) {
  const Module module = file.load(ModelSource::Purpose::Inspect);
  Inspection found = describe_archive(file);
  // An export keeps no mode.
  if (file.source().format() == ModelFormat::TorchScript)
    found.saved_in_training_mode = module.attr("training", false).toBool();
  found.modules = module_tree(module);
  found.parameters = found.modules.front().parameters;
  for (ModuleInfo& info : found.modules) info.type = split(info.type, '.').back();

  std::vector<std::shared_ptr<Graph>> graphs;
  for (const torch::jit::Method& method : module.get_methods()) {
    const c10::FunctionSchema& schema = method.function().getSchema();
    found.methods.push_back({method.name(), signature_of(schema), type_name(schema.returns()[0].type())});
    graphs.push_back(whole_graph(module, method.name()));
  }
  std::ranges::copy(file.source().other_methods(), std::back_inserter(found.methods));
  found.weights = total_by_dtype(every_weight(module, graphs));
  if (with_code) found.code = code_of(module);
  return found;
}

std::vector<OperatorCount> operators_in(const LoadedModel& model) {
  std::map<std::string, OperatorCount> counts;
  for (const Node* node : all_nodes(model.graph())) {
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

// Unless it is told that attributes are apart, libtorch takes a write to one tensor of the model for a write to all.
std::vector<std::string> state_in(LoadedModel& model) {
  Graph& graph = model.graph();
  std::set<const Value*> written = written_values(graph.shared_from_this());
  if (find_hidden_write(graph) != nullptr) return state_of(graph, written);

  const torch::jit::AliasDb apart(graph.shared_from_this(), true);
  const auto saved_storage = [&](const Value* value) {
    const auto saved = is_tensor(value) ? static_value(value, model.module()) : std::nullopt;
    return saved && saved->isTensor() ? storage_of(saved->toTensor()) : nullptr;
  };
  std::set<const void*> written_storages;
  for (const Value* value : written) {
    if (apart.hasWriters(value)) written_storages.insert(saved_storage(value));
  }
  written_storages.erase(nullptr);
  std::erase_if(written, [&](const Value* value) {
    return is_tensor(value) && !apart.hasWriters(value) && !written_storages.contains(saved_storage(value));
  });
  return state_of(graph, written);
}

}  // namespace mpsrun
