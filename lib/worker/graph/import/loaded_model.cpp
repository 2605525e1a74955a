#include "graph/import/loaded_model.h"

#include <ATen/core/grad_mode.h>
#include <torch/csrc/jit/runtime/graph_executor.h>

#include "base/clock.h"
#include "base/text.h"
#include "base/wording.h"
#include "data/tensor/schema.h"
#include "device/device.h"
#include "graph/import/missing_operator.h"
#include "graph/ir/file_access.h"
#include "graph/ir/hidden_aliases.h"
#include "graph/ir/operator_kinds.h"
#include "graph/ir/source_lines.h"
#include "graph/ir/whole_graph.h"
#include "graph/runtime/exceptions.h"

namespace mpsrun {

namespace {

void flag_file_access(const torch::jit::Module& module, Findings& findings) {
  for (const Node* node : all_code(module)) {
    if (touches_files(*node))
      add_once(findings, {FindingKind::FileAccess, Severity::Warning, op_name(*node) + " reads or writes files",
                          where_of(*node), op_name(*node)});
  }
}

void refuse_file_access(Graph& graph) {
  for (const Node* node : all_nodes(graph)) {
    if (touches_files(*node))
      throw Error(ExitCode::BadInput,
                  Problem{concat("the model touches files, with ", op_name(*node)), file_access_hint, where_of(*node)});
  }
}

}  // namespace

OpenedModel open_model(const LoadOptions& options, const Progress& progress) {
  progress.enter(Stage::Load);
  const double start_ms = now_milliseconds();
  ModelFile file(options.path, options.name, options.method);
  for (const std::string& library : options.libraries) load_operator_library(library);
  Findings findings;
  const torch::jit::Module module = file.load(options.purpose, &findings);
  const double load_ms = now_milliseconds() - start_ms;
  const torch::jit::Method method = keeping_findings(findings, [&] {
    if (const auto found = module.find_method(options.method)) return *found;
    return require_method(module, options.method, "--method",
                          texts_of(file.source().other_methods(), &MethodInfo::signature));
  });
  flag_file_access(module, findings);
  return {options, std::move(file), module, signature_of(method.function().getSchema()), load_ms, findings};
}

LoadedModel::LoadedModel(OpenedModel opened, const Progress& progress)
    : options_(std::move(opened.options)),
      file_(std::move(opened.file)),
      load_ms_(opened.load_ms),
      packer_(options_.quantized_bits),
      module_(opened.module),
      types_(opened.module._ivalue()->compilation_unit()),
      schema_(opened.module.get_method(options_.method).function().getSchema()) {
  if (!options_.calls.empty()) progress.enter(Stage::Cpu);
  set_up(opened.module);
  load_ms_ += time_once([&] { packer_.pack(opened.module, {options_.method}); });
  graph_ = whole_graph(opened.module, options_.method);
  if (!options_.allows_file_access) refuse_file_access(*graph_);
  weights_ = weights_of(opened.module, *graph_);
  modules_ = module_tree(opened.module);
  needs_autograd_ = calls_autograd(*graph_);
  is_safe_to_optimize_ = !may_get_hidden_write(*graph_);
}

std::unique_ptr<LoadedModel> LoadedModel::load_again(const LoadOptions& options, const Progress& progress) const {
  ModelFile file(file_, options.method);
  const torch::jit::Module module = file.load(options.purpose);
  if (!module.find_method(options.method))
    throw Error(ExitCode::BadModelFile, concat(options.name, " has no program ", options.method));
  return std::make_unique<LoadedModel>(OpenedModel{options, std::move(file), module, "", 0, {}}, progress);
}

std::unique_ptr<LoadedModel> LoadedModel::load_program(const std::string& name, const Progress& progress) const {
  LoadOptions options = options_;
  options.method = name;
  return load_again(options, progress);
}

std::unique_ptr<LoadedModel> LoadedModel::load_original(const Progress& progress) const {
  LoadOptions options = options_;
  options.quantized_bits = 0;
  return load_again(options, progress);
}

Findings LoadedModel::findings() const {
  Findings findings;
  for (const Node* node : nodes_in_training_mode(*graph_)) {
    add_once(findings, {FindingKind::TrainingMode, Severity::Warning, op_name(*node) + " is fixed in training mode",
                        where_of(*node), op_name(*node),
                        "If that is not meant, pass it training=self.training, and export after model.eval()."});
  }
  return findings;
}

const torch::jit::Module& LoadedModel::module() {
  if (!module_) {
    module_ = file_.load(options_.purpose);
    set_up(*module_);
    packer_.pack(*module_, {options_.method});
  }
  return *module_;
}

torch::jit::Module LoadedModel::take_module() {
  torch::jit::Module taken = module();
  module_.reset();
  return taken;
}

void LoadedModel::set_up(const torch::jit::Module& module) const {
  for (const std::string& name : options_.calls) {
    const torch::jit::Method method = require_method(module, name, "--call");
    const c10::FunctionSchema& schema = method.function().getSchema();
    if (!std::ranges::all_of(parameters_of(schema),
                             [](const c10::Argument& parameter) { return parameter.default_value().has_value(); })) {
      throw Error(ExitCode::BadInput,
                  concat("--call takes a method that needs no arguments, not ", signature_of(schema)));
    }
    try {
      const at::NoGradGuard no_grad;
      cpu_device().seed(options_.seed);
      method({});
    } catch (const std::exception& error) {
      throw Error(ExitCode::FailsOnCpu, explain_exception(error)).about(name);
    }
  }
}

Leaves LoadedModel::call(const torch::jit::Module& module, const Stack& arguments, Executor executor) const {
  const at::AutoGradMode grad_mode(needs_autograd_);
  const torch::jit::GraphOptimizerEnabledGuard optimizer(is_safe_to_optimize_);
  Leaves outputs = leaves_of(call_method(module, options_.method, arguments, executor));
  file_.require_unchanged();
  return outputs;
}

void LoadedModel::require_accepted(const Stack& arguments) const {
  if (const auto objection = source().objection_to(arguments)) throw Error(ExitCode::BadInput, *objection);
}

}  // namespace mpsrun
