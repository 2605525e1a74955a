// Operators that a model needs and libtorch lacks, and the libraries that bring them.
#pragma once

#include "base/error.h"

namespace mpsrun {

class MissingOperator : public Error {
 public:
  // "torchvision::nms"
  explicit MissingOperator(const std::string& op);

  bool is_torchvisions() const { return is_torchvisions_; }

 private:
  bool is_torchvisions_;
};

// Makes a library's custom operators known. Throws BadInput.
void load_operator_library(const std::string& path);

// Loads the torchvision that is installed beside the linked libtorch, and returns its library. Empty if there is none.
std::string load_torchvision();

}  // namespace mpsrun
