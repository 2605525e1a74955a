// Reads a VALUE from the command line by the type of its parameter. docs/inputs.md gives the forms.
#pragma once

#include "base/json.h"
#include "formats/cells.h"
#include "formats/data_file.h"
#include "protocol/preprocessing.h"
#include "protocol/report.h"
#include "values/tensor_spec.h"

namespace mpsrun {

// "Dict[str, Tensor]"
std::string type_name(const c10::TypePtr& type);

// The file that a VALUE names, if there is one.
std::optional<std::filesystem::path> file_named_by(const std::string& text);

// The reading members throw BadInput.
class ValueReader {
 public:
  ValueReader(TensorMaker& maker, const Preprocessing& preprocessing) : maker_(maker), preprocessing_(preprocessing) {}

  c10::IValue from_text(const std::string& text, const c10::TypePtr& type, const std::string& name);
  c10::IValue from_json(const Json& json, const c10::TypePtr& type, const std::string& name);
  c10::IValue from_leaves(const Leaves& leaves, const c10::TypePtr& type, const std::string& name,
                          const std::string& file);
  c10::IValue from_data(const DataFile& file, const c10::TypePtr& type, const std::string& name,
                        const std::string& path, bool alone = true);

  // Says where the leaf of this name came from, and what was done to it.
  void describe_origin(ValueInfo& info) const;
  const Findings& findings() const { return findings_; }

 private:
  struct Origin {
    std::string source = "given";
    std::string detail;
    std::optional<int64_t> sample_rate;
  };

  c10::IValue from_file(const std::string& text, const c10::TypePtr& type, const std::string& name);
  c10::IValue from_json_file(const Json& json, const c10::TypePtr& type, const std::string& name,
                             const std::string& path);
  c10::IValue read_tensor(const std::string& text, const std::string& name);
  at::Tensor read_media(const DataFile& file, const std::string& name, bool alone);
  at::Tensor read_rows(Cells cells, const std::string& name);

  TensorMaker& maker_;
  const Preprocessing& preprocessing_;
  std::map<std::string, Origin> origins_;
  Findings findings_;
  int open_files_ = 0;
};

}  // namespace mpsrun
