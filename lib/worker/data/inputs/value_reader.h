// Reads a VALUE from the command line by the type of its parameter. docs/inputs.md gives the forms.
#pragma once

#include "base/cells.h"
#include "base/json.h"
#include "data/formats/data_file.h"
#include "data/inputs/column_orders.h"
#include "data/inputs/prepared.h"
#include "data/inputs/tensor_spec.h"
#include "protocol/item.h"
#include "protocol/preprocessing.h"
#include "protocol/report.h"

namespace mpsrun {

// The file that a VALUE names, if there is one.
std::optional<std::filesystem::path> file_named_by(const std::string& text);

// The reading members throw BadInput.
class ValueReader {
 public:
  ValueReader(TensorMaker& maker, const Preprocessing& preprocessing, const ColumnOrders* orders = nullptr)
      : maker_(maker), preprocessing_(preprocessing), orders_(orders) {}

  c10::IValue from_text(const std::string& text, const c10::TypePtr& type, const std::string& name);
  c10::IValue from_json(const Json& json, const c10::TypePtr& type, const std::string& name);
  c10::IValue from_leaves(const Leaves& leaves, const c10::TypePtr& type, const std::string& name,
                          const std::string& file);
  c10::IValue from_data(const DataFile& file, const c10::TypePtr& type, const std::string& name,
                        const std::string& path, bool alone = true);

  at::Tensor from_row(const TableRow& row, const std::string& name);

  // The input `name`, with the recordings in it at the rate that the parameter `told` gives.
  c10::IValue at_rate(const c10::IValue& value, const std::string& name, int64_t rate, const std::string& told);

  // For the tensors that a TextBinder makes.
  void note_text(const TextSlots& slots, const std::vector<std::string>& names, const std::string& detail,
                 const Findings& findings);

  Prepared& prepared() { return prepared_; }
  void add(const Findings& findings) { add_new(findings_, findings); }

  // Says where the leaf of this name came from, and what was done to it.
  void describe_origin(ValueInfo& info) const;
  const Findings& findings() const { return findings_; }

  // The names of the columns, for each leaf that came from a table with a header.
  const std::map<std::string, std::vector<std::string>>& headers() const { return headers_; }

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
  at::Tensor read_rows(Cells cells, const std::string& name) {
    return read_rows(std::move(cells), preprocessing_.table, name);
  }
  at::Tensor read_rows(Cells cells, const TableOptions& options, const std::string& name);

  TensorMaker& maker_;
  const Preprocessing& preprocessing_;
  const ColumnOrders* orders_;
  std::map<std::string, std::vector<std::string>> headers_;
  std::map<std::string, Origin> origins_;
  Findings findings_;
  Prepared prepared_;
  int open_files_ = 0;
};

}  // namespace mpsrun
