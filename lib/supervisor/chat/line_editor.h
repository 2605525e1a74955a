// Reads lines at a terminal, with libedit's editing and history.
#pragma once

#include <histedit.h>

#include <memory>
#include <optional>
#include <string>

namespace mpsrun {

class LineEditor {
 public:
  LineEditor();

  // A line that ends in a backslash goes on in the next. Nothing after Ctrl-D or a signal.
  std::optional<std::string> read_message();

 private:
  std::unique_ptr<History, void (*)(History*)> history_;
  std::unique_ptr<EditLine, void (*)(EditLine*)> editor_;
};

}  // namespace mpsrun
