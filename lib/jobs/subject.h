// The model that a job is about: its file, the method to call, and what can be known without running it.
#pragma once

#include "jobs/progress.h"
#include "model/model_file.h"
#include "model/module_tree.h"
#include "model/weights.h"
#include "passes/program.h"
#include "protocol/job.h"
#include "values/leaves.h"

namespace mpsrun {

class Subject {
 public:
  // Verifies and loads the file, and fills in the report's model.
  Subject(const Job& job, Progress& progress);

  const Job& job() const { return job_; }
  const ModelFile& file() const { return file_; }
  const c10::FunctionSchema& schema() const { return *schema_; }
  const std::vector<Weight>& weights() const { return weights_; }
  const std::vector<ModuleInfo>& modules() const { return modules_; }
  Graph& graph() const { return *graph_; }

  // A copy that nothing has run yet but the methods of --call. It stays here until it is taken.
  const torch::jit::Module& module();
  torch::jit::Module take_module();

  // Calls the methods of --call.
  void set_up(const torch::jit::Module& module) const;

  // Calls the method as Python would, under libtorch's default executor.
  Leaves call(const torch::jit::Module& module, const Stack& arguments) const;

 private:
  const Job& job_;
  double start_ms_;
  ModelFile file_;
  std::optional<torch::jit::Module> module_;
  std::unique_ptr<c10::FunctionSchema> schema_;
  std::shared_ptr<Graph> graph_;
  std::shared_ptr<torch::jit::CompilationUnit> types_;  // Owns what `schema_` and `graph_` refer to.
  std::vector<Weight> weights_;
  std::vector<ModuleInfo> modules_;
  bool calls_autograd_ = false;
};

}  // namespace mpsrun
