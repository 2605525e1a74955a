// What `inspect` finds in a file.
#pragma once

#include <cstdint>
#include <optional>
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

// The sizes that an exported model takes in one dimension.
struct AcceptedSize {
  std::optional<int64_t> min;
  std::optional<int64_t> max;
  std::optional<int64_t> step;
  std::string equals;  // "x.shape[0] + 1"
};

struct AcceptedInput {
  std::string name;
  std::string dtype{};                // Of a tensor.
  std::vector<AcceptedSize> sizes{};  // An integer has one.
  std::string value{};                // Of a plain value that the export fixed.
};

struct Inspection {
  std::string format;
  std::string exported_with;
  int64_t file_bytes = 0;
  std::string saved_on;
  std::optional<bool> saved_in_training_mode;  // These two are unknown for a file that does not load.
  std::optional<int64_t> parameters;
  std::vector<MethodInfo> methods;
  std::vector<WeightTotal> weights;
  std::vector<OperatorCount> operators;
  std::vector<std::string> state;
  std::vector<ExtraFile> extra_files;
  std::vector<ModuleInfo> modules;
  std::optional<std::vector<AcceptedInput>> accepts;
  std::optional<std::vector<std::string>> conditions;
  std::optional<std::vector<std::string>> missing_operators;
  std::string code;
};

}  // namespace mpsrun
