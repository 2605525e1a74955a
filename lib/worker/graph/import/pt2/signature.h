// The parameters of an exported model, and the inputs that they were exported with.
#pragma once

#include "data/tensor/nested.h"
#include "graph/import/pt2/program.h"

namespace mpsrun::pt2 {

// A leaf of the caller's arguments.
struct UserInput {
  std::string name;                  // "x", "batch.ids"
  std::optional<TensorMeta> tensor;  // One of these three.
  std::optional<Size> integer;
  std::optional<c10::IValue> fixed;

  // With the sizes of the export's example. A tensor has no values.
  c10::IValue example() const;
};

class Signature {
 public:
  // Throws BadModelFile.
  explicit Signature(const Program& program);

  const std::vector<UserInput>& inputs() const { return inputs_; }
  const std::vector<c10::Argument>& parameters() const { return parameters_; }

  // The arguments that have these leaves, one for each input.
  std::vector<c10::IValue> arguments_of(const std::vector<c10::IValue>& leaves) const;

  Leaves leaves_of(const std::vector<c10::IValue>& arguments) const;

 private:
  Tree tree_;
  std::vector<UserInput> inputs_;
  std::vector<c10::Argument> parameters_;
};

}  // namespace mpsrun::pt2
