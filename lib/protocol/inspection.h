// What `inspect` finds in a file.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace mpsrun {

struct MethodInfo {
  std::string name;
  std::string signature;
  std::string returns;
};

struct WeightTotal {
  std::string dtype;
  int64_t tensors = 0;
  int64_t elements = 0;
  int64_t bytes = 0;
};

struct OperatorCount {
  std::string op;
  int64_t count = 0;
  bool on_mps = true;
};

struct ExtraFile {
  std::string name;
  int64_t bytes = 0;
};

struct ModuleInfo {
  std::string path;  // Empty for the root.
  std::string type;
  int64_t parameters = 0;  // Those of its submodules too.
};

struct Inspection {
  int64_t file_bytes = 0;
  std::string saved_on;
  bool saved_in_training_mode = false;
  int64_t parameters = 0;
  std::vector<MethodInfo> methods;
  std::vector<WeightTotal> weights;
  std::vector<OperatorCount> operators;
  std::vector<std::string> state;
  std::vector<ExtraFile> extra_files;
  std::vector<ModuleInfo> modules;
  std::string code;
};

}  // namespace mpsrun
