// The model that a command is about: its file, the method to call, and what can be known without running it.
#pragma once

#include "data/tensor/leaves.h"
#include "graph/import/model_file.h"
#include "graph/ir/module_tree.h"
#include "graph/ir/program.h"
#include "graph/ir/weights.h"
#include "graph/quantize/packer.h"
#include "protocol/progress.h"

namespace mpsrun {

struct LoadOptions {
  std::string path;
  std::string name;  // What messages call the file.
  std::vector<std::string> libraries;
  std::string method;
  std::vector<std::string> calls;  // Methods that are called first, on every copy.
  uint64_t seed = 0;
  bool allows_file_access = false;
  int64_t quantized_bits = 0;  // 0 for the file's own weights.
  ModelSource::Purpose purpose = ModelSource::Purpose::Run;
};

// A file that is verified and loaded, and of which no method has run.
struct OpenedModel {
  LoadOptions options;
  ModelFile file;
  torch::jit::Module module;
  std::string signature;
  double load_ms = 0;
  Findings findings;
};

// Throws BadModelFile, or BadInput for a library or a method that is not there.
OpenedModel open_model(const LoadOptions& options, const Progress& progress);

class LoadedModel {
 public:
  // Runs the methods of --call. Throws if one fails, or if the method touches files and may not.
  LoadedModel(OpenedModel opened, const Progress& progress);

  const LoadOptions& options() const { return options_; }
  const ModelFile& file() const { return file_; }
  const ModelSource& source() const { return file_.source(); }
  bool is_exported() const { return source().format() == ModelFormat::Exported; }
  // By `mpsrun export`.
  bool is_from_export() const { return file_.facts().extra_files.contains("sample_outputs.json"); }
  const c10::FunctionSchema& schema() const { return schema_; }
  const std::vector<Weight>& weights() const { return weights_; }
  const std::vector<ModuleInfo>& modules() const { return modules_; }
  Graph& graph() const { return *graph_; }
  double load_ms() const { return load_ms_; }
  bool needs_autograd() const { return needs_autograd_; }

  // Another program of its file. Throws BadModelFile if there is none of that name.
  std::unique_ptr<LoadedModel> load_program(const std::string& name, const Progress& progress) const;

  // The weights that --quantize has changed, and the same program without that.
  const std::vector<QuantizedWeight>& quantized_weights() const { return packer_.quantized(); }
  std::unique_ptr<LoadedModel> load_original(const Progress& progress) const;

  // About the method. Those about the file are the OpenedModel's.
  Findings findings() const;

  // A copy with packed layers, that nothing has run yet but the methods of --call. It stays here until it is taken, and
  // the next is loaded afresh: a run can change a module's state, and freezing takes its methods away.
  const torch::jit::Module& module();
  torch::jit::Module take_module();

  // Calls the methods of --call.
  void set_up(const torch::jit::Module& module) const;

  // Calls the method as Python would.
  Leaves call(const torch::jit::Module& module, const Stack& arguments, Executor executor) const;

  // Throws BadInput if the file says that it is not made for these.
  void require_accepted(const Stack& arguments) const;

  // What `parse` makes of one of the file's extra files, or an empty result if there is none. Throws BadModelFile.
  template <class Parse>
  auto parse_extra_file(const std::string& name, const Parse& parse) const {
    const auto& files = file_.facts().extra_files;
    try {
      return files.contains(name) ? parse(files.at(name)) : decltype(parse(name))();
    } catch (const Error& error) {
      throw Error(ExitCode::BadModelFile, error.problem()).about(name + " in " + options_.name);
    }
  }

 private:
  std::unique_ptr<LoadedModel> load_again(const LoadOptions& options, const Progress& progress) const;

  LoadOptions options_;
  ModelFile file_;
  double load_ms_;
  Packer packer_;
  std::optional<torch::jit::Module> module_;
  std::shared_ptr<torch::jit::CompilationUnit> types_;  // Owns what `schema_` and `graph_` refer to.
  c10::FunctionSchema schema_;
  std::shared_ptr<Graph> graph_;
  std::vector<Weight> weights_;
  std::vector<ModuleInfo> modules_;
  bool needs_autograd_ = false;
  bool is_safe_to_optimize_ = true;
};

}  // namespace mpsrun
