// What the JSON of a .pt2 file says. Its specification is torch/_export/serde/schema.py.
#pragma once

#include <ATen/core/ivalue.h>

#include <map>
#include <memory>
#include <unordered_map>

#include "base/error.h"

namespace mpsrun::pt2 {

struct Size {
  int64_t example = 0;
  std::string expression{};  // As sympy writes it. Empty if the size is fixed.
};

struct TensorMeta {
  c10::ScalarType dtype = at::kFloat;
  std::vector<Size> sizes;
  c10::Device device = at::kCPU;

  std::vector<int64_t> example_shape() const;
};

struct Subgraph;

struct Argument {
  enum class Kind : uint8_t { Constant, Name, List, Graph };

  Kind kind = Kind::Constant;
  c10::IValue constant{};  // Dtypes, layouts and memory formats have libtorch's numbers.
  std::string name{};
  c10::TypePtr type{};  // Of a name.
  std::vector<Argument> items{};
  std::shared_ptr<const Subgraph> graph{};
  std::string parameter{};  // The one that it is given for.
};

struct Call {
  std::string target;  // "torch.ops.aten.add.Tensor" or "_operator.mul"
  std::vector<Argument> inputs;
  std::vector<Argument> outputs;
  std::string stack_trace;
  std::string module_path;
};

struct Subgraph {
  std::vector<Argument> inputs;
  std::vector<Argument> outputs;
  std::vector<Call> calls;
  std::unordered_map<std::string, TensorMeta> tensors;
  std::unordered_map<std::string, Size> integers;
};

// How flat inputs or outputs are nested.
struct Tree {
  enum class Kind : uint8_t { Leaf, Tuple, List, Dict, NamedTuple };

  Kind kind = Kind::Leaf;
  std::vector<std::string> keys{};  // For each child: its key, field name or index.
  std::vector<Tree> children{};
};

// What an input or output of the top graph stands for.
struct Role {
  enum class Kind : uint8_t { User, Parameter, Buffer, Constant, Token };

  Kind kind = Kind::User;
  std::string path{};  // Of the weight. For an output that is written back to a user's input, the name of that input.
};

struct Range {
  std::optional<int64_t> least;
  std::optional<int64_t> most;
};

struct Program {
  Subgraph graph;
  std::vector<Role> input_roles;
  std::vector<Role> output_roles;
  Tree parameters;  // Their names are its keys.
  bool has_keywords = false;
  Tree results;
  std::map<std::string, Range> ranges;              // By symbol.
  std::vector<std::string> guards;                  // Python expressions about the inputs.
  std::map<std::string, std::string> module_types;  // By path.
  std::string torch_version;
};

struct StoredTensor {
  std::string file;
  TensorMeta meta;
  std::vector<int64_t> strides;
  int64_t offset = 0;
};
using StoredTensors = std::map<std::string, StoredTensor>;

// These throw BadModelFile.
Program parse_program(std::string_view json);
StoredTensors parse_stored_tensors(std::string_view json);

Error damaged(const std::string& detail);

// For what Python can run and mpsrun cannot.
Error unsupported(const std::string& what, const std::string& remedy);

// Those of subgraphs too.
void visit_calls(const Subgraph& graph, const std::function<void(const Call&)>& visit);

}  // namespace mpsrun::pt2
