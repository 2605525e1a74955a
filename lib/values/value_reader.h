// Reads a VALUE from the command line by the type of its parameter. docs/inputs.md gives the forms.
#pragma once

#include <ATen/core/ivalue.h>
#include <ATen/core/jit_type.h>

#include <filesystem>
#include <nlohmann/json_fwd.hpp>

#include "formats/tensor_file.h"
#include "values/tensor_spec.h"

namespace mpsrun {

// "Dict[str, Tensor]"
std::string type_name(const c10::TypePtr& type);

// The file that a VALUE names, if there is one.
std::optional<std::filesystem::path> file_named_by(const std::string& text);

// Both reading members throw BadInput.
class ValueReader {
 public:
  explicit ValueReader(TensorMaker& maker) : maker_(maker) {}

  c10::IValue from_text(const std::string& text, const c10::TypePtr& type, const std::string& name);
  c10::IValue from_tensors(const std::vector<NamedTensor>& tensors, const c10::TypePtr& type, const std::string& name,
                           const std::string& file);

  // Where a leaf came from: a file's path, "generated" or "given".
  std::string source_of(const std::string& name) const;

 private:
  using Json = nlohmann::ordered_json;

  c10::IValue from_json(const Json& json, const c10::TypePtr& type, const std::string& name);
  c10::IValue from_file(const std::string& text, const c10::TypePtr& type, const std::string& name);
  c10::IValue read_tensor(const std::string& text, const std::string& name);

  TensorMaker& maker_;
  std::map<std::string, std::string> sources_;
};

}  // namespace mpsrun
