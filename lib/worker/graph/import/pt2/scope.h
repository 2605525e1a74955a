// Imports the calls of one exported graph at a TorchScript graph's insert point.
#pragma once

#include "graph/import/pt2/arithmetic.h"
#include "graph/import/pt2/program.h"
#include "graph/ir/graph.h"

namespace mpsrun::pt2 {

// What holds for a whole import.
struct Importing {
  Graph& graph;

  // If set, the graph is to do what Python's does when it is moved to this device: it keeps the devices that it names,
  // and checks them. Otherwise every device becomes the CPU.
  std::optional<c10::Device> plain_move_to{};
  bool names_calls = false;

  std::map<std::string, torch::jit::SourceRange> ranges_by_stack{};
  std::map<std::string, torch::jit::ScopePtr> scopes_by_module{};
  Arithmetic arithmetic{};
};

class Scope {
 public:
  // `autocast` is the device type whose autocast is on, if any.
  Scope(Importing& importing, const Subgraph& source, std::optional<c10::DeviceType> autocast = std::nullopt)
      : importing_(importing), source_(source), autocast_(autocast) {}

  // Returns the graph's outputs. Throws BadModelFile.
  std::vector<Value*> import(const std::vector<Value*>& inputs);

  Importing& importing() const { return importing_; }
  Graph& graph() const { return importing_.graph; }
  const std::optional<c10::DeviceType>& autocast() const { return autocast_; }

  // For a constant or a name.
  Value* value_of(const Argument& argument) const;

  // With the items of lists in their place.
  std::vector<Value*> flat_values_of(c10::ArrayRef<Argument> arguments) const;

  // As the export recorded it. Null for anything but a tensor.
  const TensorMeta* meta_of(const Argument& argument) const;

  // Gives the values the names of a call's outputs. A list of names unpacks a list.
  void bind(const std::vector<Argument>& outputs, const std::vector<Value*>& values);

 private:
  void import_call(const Call& call);
  void mark_origin(Node& node, const Call& call);

  Importing& importing_;
  const Subgraph& source_;
  std::optional<c10::DeviceType> autocast_;
  std::unordered_map<std::string, Value*> values_;
};

// Raises the message unless the condition holds.
void insert_check(Value* condition, const std::string& message);

// A bool, int or float as another of these. Any other value stays as it is.
Value* converted(Value* number, const c10::TypePtr& type);

// One function for each kind of call. Each binds the call's outputs.
void import_operator(Scope& scope, const Call& call);
void import_arithmetic(Scope& scope, const Call& call);
void import_control_flow(Scope& scope, const Call& call);

// Null unless this is an operator of torchao or PT2E that mpsrun knows.
using ImportCall = void (*)(Scope&, const Call&);
ImportCall quantization_operator(const std::string& name);

// "torchvision::nms", if the call is to an operator that libtorch does not know.
std::optional<std::string> missing_operator(const Call& call);

}  // namespace mpsrun::pt2
