// Reads back whatever -o writes, and the same formats from other programs.
#pragma once

#include "data/formats/output_file.h"

namespace mpsrun {

struct Expected {
  std::optional<OutputFormat> reshaping;  // The outputs are compared as this format would hold them.
  Leaves leaves;                          // Without names where the file gives none.
  bool has_dtypes = true;
  bool may_hold_plain_values = false;
  std::optional<TaskAnswer> answer{};
  bool is_answer_alone = false;
};

// Throws BadInput, naming the file.
Expected read_expected(const std::filesystem::path& path);

}  // namespace mpsrun
