// What differs between the formats of model files. Each gives a TorchScript module, which is what the passes work on.
#pragma once

#include <torch/csrc/jit/api/module.h>

#include "base/error.h"
#include "graph/import/calling.h"
#include "graph/import/format.h"
#include "protocol/report.h"

namespace mpsrun {

// Arguments that the file carries.
struct Example {
  std::vector<c10::IValue> arguments;
  std::string source;  // As the report names it.
};

class ModelSource {
 public:
  enum class Purpose : uint8_t {
    Inspect,  // As it was saved.
    Run,      // In eval mode, with every GPU that the file names replaced by the CPU.
    Fix,      // The same, to be saved: it checks its inputs itself, as far as it can.
    Rewrite,  // As for a run. The source of each node of a .pt2 names the call that it comes from.
  };

  virtual ~ModelSource() = default;

  virtual ModelFormat format() const = 0;

  // "cuda:0" or "mps"; empty for the CPU.
  virtual std::string saved_on() const = 0;

  // A new copy, on the CPU. Throws BadModelFile, whose message goes on from the file's name: "is damaged".
  virtual torch::jit::Module load(Purpose purpose, Findings& findings) const = 0;

  // The module as Python has it before `.to(device)`, and the Python that this stands for. The type is "mps" for the
  // emulator too.
  virtual torch::jit::Module load_for_plain_move(c10::Device device, const std::string& device_type) const = 0;
  virtual std::string plain_move(const std::string& device_type) const = 0;

  // The one that calls the model as Python does.
  virtual Executor executor() const = 0;

  // With real values. Reading it may run a method of the module.
  virtual std::optional<Example> example(const torch::jit::Module& module, const std::string& method) const = 0;

  // Its tensors have shapes and dtypes only: never read their data.
  virtual std::optional<Example> example_shapes(const std::string& method) const = 0;

  // The only value that this parameter can have, if there is one.
  virtual std::optional<c10::IValue> fixed_argument(size_t /*index*/) const { return std::nullopt; }

  // Why the file says that it is not made for these arguments. For any thread.
  virtual std::optional<Problem> objection_to(const std::vector<c10::IValue>& /*arguments*/) const {
    return std::nullopt;
  }

  // Those that the file has and a loaded module lacks: the programs of a .pt2 beside the chosen one.
  virtual std::vector<MethodInfo> other_methods() const { return {}; }

  // Of a .pt2: the chosen program's name, and these arguments in the order of its graph's inputs.
  virtual std::string program_name() const { return {}; }
  virtual std::vector<c10::IValue> flat_arguments(const std::vector<c10::IValue>& arguments) const { return arguments; }

  // Adds what the module does not tell.
  virtual void describe(Inspection& /*inspection*/) const {}

  // Adds the methods and the missing operators of a file that does not load.
  virtual void describe_unloadable(Inspection& inspection) const = 0;
};

}  // namespace mpsrun
