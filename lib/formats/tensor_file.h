// Files of tensors: read by their content, written by their extension.
#pragma once

#include <ATen/core/Tensor.h>

#include <filesystem>
#include <string>
#include <vector>

#include "protocol/report.h"

namespace mpsrun {

struct NamedTensor {
  std::string name;  // Empty where the file gives none, as in a .npy file or np.savez's arr_0.
  at::Tensor tensor;
};

// Throws BadInput, naming the file.
std::vector<NamedTensor> read_tensors(const std::filesystem::path& path);

// Throws BadInput unless the extension names a format that write_tensors knows.
void require_output_format(const std::filesystem::path& path);

// Notes in `findings` what had to be widened.
void write_tensors(const std::filesystem::path& path, std::vector<NamedTensor> tensors, Findings& findings);

}  // namespace mpsrun
